"""Questions for the user."""


class Plugin:
    pass
