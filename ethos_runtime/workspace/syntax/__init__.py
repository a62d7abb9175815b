"""Tools that parse source code. They need the `syntax` extra."""
