"""What rewritten code calls. Never imports `ast` or `gast`. `docs/architecture.md` describes its layers."""
