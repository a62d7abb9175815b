"""Events as rotating JSON Lines files."""


class Plugin:
    pass
