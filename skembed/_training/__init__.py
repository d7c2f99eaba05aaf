"""Training: the only part of a fit that loads torch."""
