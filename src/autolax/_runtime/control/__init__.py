"""Branches, jumps, exceptions and effects."""
