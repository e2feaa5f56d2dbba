"""Compare two releases whose simulated latencies have equal medians and different p99s."""

import numpy as np

import fastroot as fr

rng = np.random.default_rng(0)
old = rng.lognormal(np.log(80), 0.50, 200_000)
new = rng.lognormal(np.log(80), 0.55, 50_000)

print(fr.compare(new, old, "median", rng=0))
print(fr.compare(new, old, "p99", rng=0))
