"""Conversion and validation of the arguments of the public functions."""
