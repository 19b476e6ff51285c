"""Trace each path once and join the paths: branches, jumps and exceptions."""
