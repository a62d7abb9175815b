"""Tools that run commands on the host."""
