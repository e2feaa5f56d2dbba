"""Sampling designs, resampling schemes, samples and replicates, independent of any statistic."""
