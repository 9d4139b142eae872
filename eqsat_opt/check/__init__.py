"""Compares a result with its input."""
