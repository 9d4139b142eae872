"""The run: search, choose, race and check."""
