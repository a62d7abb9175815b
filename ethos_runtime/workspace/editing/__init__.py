"""Tools that change files. Each works out its changes, and hands them to `changes/`."""
