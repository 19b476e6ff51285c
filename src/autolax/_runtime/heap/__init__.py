"""Mutable objects: snapshots that undo a block, aliases, and abstract values that outlive a trace."""
