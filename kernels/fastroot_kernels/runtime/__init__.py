"""Compilation, caching and threads. Only this package uses Numba's internals."""
