"""MCP, as a client and as a server."""


class Plugin:
    pass
