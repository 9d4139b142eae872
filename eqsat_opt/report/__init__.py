"""What the optimizer did and why, for the terminal, as JSON and as a page."""
