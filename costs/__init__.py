"""What things cost on a target: tables, the profiler, estimates and the portable formula."""
