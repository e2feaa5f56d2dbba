"""The rules of the default interval, applied to each interval in turn."""
