"""`for`, `while` and comprehensions."""
