"""Function tracing: a NumPy function is recorded once, and lowered to moments."""
