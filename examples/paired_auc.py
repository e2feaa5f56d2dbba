"""Two simulated models score the same cases, so their AUCs are compared on the same resamples."""

import numpy as np

import fastroot as fr

rng = np.random.default_rng(0)
labels = rng.random(2000) < 0.3
difficulty = rng.normal(size=2000)
baseline = 1.0 * labels + difficulty + rng.normal(0, 0.3, 2000)
candidate = 1.1 * labels + difficulty + rng.normal(0, 0.3, 2000)

print(fr.compare((labels, candidate), (labels, baseline), "auc", paired=True, rng=0))
