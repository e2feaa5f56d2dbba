"""Confidence intervals, p-values and flags from bootstrap replicates."""
