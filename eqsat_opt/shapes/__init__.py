"""Symbolic sizes, and their inference."""
