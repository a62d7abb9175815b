"""Tools that find files and text. They share one walk, so they agree on what is ignored and what is out of bounds."""
