"""Events as OpenTelemetry spans."""


class Plugin:
    pass
