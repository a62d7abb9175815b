"""Other servers' tools, for our models and scripts."""
