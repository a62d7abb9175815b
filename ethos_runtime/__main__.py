import os
import sys

from .cli import main

# `python -m` puts the working folder first, where a module that a model has written would be taken for a library.
if sys.path and sys.path[0] == os.getcwd():
    del sys.path[0]

main()
