"""Numba kernels of fastroot: arrays in, arrays out.

These conventions hold throughout.

- A *tile* is `LANES` resamples, one in each vector lane, so that arithmetic runs across resamples
  in vector registers. Each tile has its own random stream.
- A *unit* is a sampling unit: a row, a cluster, or a distinct value with a frequency.
- A *dataset* is one column or group. Datasets share one *design* (arrangement of units), or each
  has its own. A task is then one tile of one design.
- Resample 0 is the sample itself, so an estimate and its replicates come from the same arithmetic.
- Kernels allocate nothing. A kernel that can run on several threads starts with the parameters
  `task_start, task_stop, worker` and ends with `scratch`, a tuple of arrays in each of which row
  `worker` is private to the call. Docstrings give scratch shapes without that first axis.
- A kernel asserts every precondition whose violation could make it loop forever or overrun its
  stack.
"""
