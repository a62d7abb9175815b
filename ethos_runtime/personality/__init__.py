"""Personalities: loading them and describing them."""
