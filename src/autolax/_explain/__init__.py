"""What became of each statement of a function, for given arguments."""
