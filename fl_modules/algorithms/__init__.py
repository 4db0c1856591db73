"""Training loops as LightningModules, each over a stack of runs."""
