"""The result files of benchmark tools, and the comparison of two sets of them."""
