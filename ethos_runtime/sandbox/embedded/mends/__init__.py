"""Code that runs inside Monty, as the package `_ethos`, and does what Monty would get wrong.

It may use only Monty's subset of Python, and is not itself rewritten. Where it cannot give CPython's answer it raises
NotImplementedError, which no script can catch.
"""
