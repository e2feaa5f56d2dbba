"""The case tables. Each module is named after the script that measures its `CASES`."""
