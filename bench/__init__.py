"""Benchmarks and simulations. Run each from the repository root: `python -m bench.speed`.

`cases` holds the case tables. They combine the generators of `data` with the user functions of
`functions`, the NumPy implementations of `baselines` and the other libraries of `peers`.
Every script accepts `--smoke`, and `python -m bench.smoke` runs them all with it.
"""
