"""The bundled plugins. They use the public API alone and load through entry points."""
