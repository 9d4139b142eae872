"""From a saturated e-graph and a cost model to an extraction problem, and from its answer to recipes."""
