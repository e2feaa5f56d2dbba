"""The definition of each statistic. `fastroot.reducers` computes its replicates."""
