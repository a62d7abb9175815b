"""The one path that every call takes, and the guards along it."""
