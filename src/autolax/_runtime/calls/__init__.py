"""Calls: what is converted, what is handed to a library, and what comes back from it."""
