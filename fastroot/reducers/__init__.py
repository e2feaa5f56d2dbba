"""Reducers, which compute replicates. All algorithms for one scheme have the same distribution."""
