"""From a function's hints to JSON Schema, and from a call's JSON to checked arguments."""
