"""Lightning's side: a Trainer plays a simulation's rounds, with callbacks around them and a logger for each run."""
