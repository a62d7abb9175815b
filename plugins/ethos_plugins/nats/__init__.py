"""Events to NATS JetStream."""


class Plugin:
    pass
