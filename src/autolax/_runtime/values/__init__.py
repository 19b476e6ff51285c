"""What converted code holds in place of arrays, of numbers and of values that differ between paths."""
