"""Tables and figures, for whichever settings a study varies."""
