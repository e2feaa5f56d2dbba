"""Shared utilities: options, errors, thresholds, array helpers and the executor."""
