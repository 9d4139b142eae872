"""Runs optimizers side by side. Every contender's process imports this package, so it imports nothing itself."""
