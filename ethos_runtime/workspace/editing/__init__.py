"""Tools that change files. Each holds its locks from read to write, and a failed call changes nothing."""
