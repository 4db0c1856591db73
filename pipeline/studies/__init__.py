"""Which runs a study holds: a grid, a search or a suite."""
