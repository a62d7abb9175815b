"""Web search and page text."""


class Plugin:
    pass
