"""Calls: what is converted, what has a twin, and what is handed to a library."""
