"""Random draws: the units or rows of each resample."""
