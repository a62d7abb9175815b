"""Our tools, for other clients."""
