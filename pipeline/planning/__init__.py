"""From a study as it is written to checked runs with keys."""
