"""Models behind Anthropic's Messages API."""


class Plugin:
    pass
