"""File, search and shell tools over one directory."""
