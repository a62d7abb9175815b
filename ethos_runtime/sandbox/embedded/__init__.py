"""The embedded sandbox. `rewriter` makes a script mean in Monty what it means in CPython, with the help of `mends`."""
