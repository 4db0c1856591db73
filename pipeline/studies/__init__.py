"""Which runs a study holds: a grid, a search or a suite. `kinds.open_study` gives the right one."""
