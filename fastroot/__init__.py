"""Fast, exact bootstrap confidence intervals.

>>> import fastroot as fr
>>> result = fr.bootstrap([3, 5, 7, 18, 43, 85, 91, 98, 100, 130], "mean", rng=0)
>>> result.low < result.estimate < result.high
True

`bootstrap` lists the statistics and the options, and `Result` what comes back. `compare` contrasts
two samples, `table` does either for each group of a data frame, and `plot` draws such a table.
"""

from fastroot.core import forks  # noqa: F401 (it notes the process, so it cannot wait for first use)

# Lazy, so that `fastroot --help` does not import Numba.
lazy from fastroot.api.arrays import bootstrap, compare
lazy from fastroot.api.subsampling import subsample
lazy from fastroot.api.tables import table
lazy from fastroot.benchmarks.comparison import compare_benchmarks
lazy from fastroot.benchmarks.files import read_benchmarks
lazy from fastroot.inference.messages import BootstrapWarning
lazy from fastroot.precompilation import precompile
lazy from fastroot.results.figures import plot
lazy from fastroot.results.result import Result
lazy from fastroot.statistics.factories import (
    f1,
    logistic,
    ols,
    poisson,
    precision,
    quantile,
    recall,
    std,
    top_eigenvalue,
    trimmed_mean,
    variance,
)

__version__ = "0.2.0"
__all__ = [
    "BootstrapWarning",
    "Result",
    "bootstrap",
    "compare",
    "compare_benchmarks",
    "f1",
    "logistic",
    "ols",
    "plot",
    "poisson",
    "precision",
    "precompile",
    "quantile",
    "read_benchmarks",
    "recall",
    "std",
    "subsample",
    "table",
    "top_eigenvalue",
    "trimmed_mean",
    "variance",
]
