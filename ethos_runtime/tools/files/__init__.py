"""Where a turn's calls may go on the disk, and the files that are its own."""
