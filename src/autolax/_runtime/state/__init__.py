"""What converted code holds: boxed arrays, choices and markers, and how they are undone and merged."""
