"""A function for each command. The files whose names are no command's hold what several of them share."""
