"""The project's tests and linter."""


class Plugin:
    pass
