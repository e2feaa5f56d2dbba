"""Reductions of rows and their counts to replicates, standard errors and summaries."""
