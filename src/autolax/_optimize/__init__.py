"""Staged loop to faster staged loop. Knows jaxprs only."""
