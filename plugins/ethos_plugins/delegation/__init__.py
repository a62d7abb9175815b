"""Child agents."""


class Plugin:
    pass
