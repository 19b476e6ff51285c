"""The `autolax` command."""
