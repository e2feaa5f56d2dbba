"""The entry points: `bootstrap`, `compare`, `subsample` and `table`."""
