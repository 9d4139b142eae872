"""What is done to a model before the search: demands, clean-ups, and lifting its bodies."""
