"""The protocol of stand-ins, the dispatch table, the context, and how objects are taken apart."""
