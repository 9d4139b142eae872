"""The term language, and the way from a graph to an e-graph and back."""
