"""The bundled safety rules."""


class Plugin:
    pass
