"""SciPy's signature: `from fastroot.compat import bootstrap` replaces `scipy.stats.bootstrap`."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy from scipy.stats import DegenerateDataWarning

from fastroot.compat.tasks import build_scipy_task
from fastroot.core.arrays import Array, Floats
from fastroot.core.options import (
    ALTERNATIVES,
    Options,
    derive_seed,
    validate_choice,
    validate_confidence_level,
    validate_integer,
    validate_resample_count,
)
from fastroot.execution.engine import execute_tasks
from fastroot.execution.plans import Procedure
from fastroot.inference import bounds
from fastroot.inference.distribution import InterpolatedDistribution
from fastroot.inference.inputs import InferenceInputs
from fastroot.inference.interval_table import IntervalTable
from fastroot.results.result import Interval, ScalarOrArray
from fastroot.statistics.functions import FunctionStatistic

__all__ = ["BootstrapResult", "bootstrap"]

# Anything that `numpy.random.default_rng` takes, a `RandomState`, or the module `numpy.random`.
type Seed = Any


@dataclass
class BootstrapResult:
    """The result of `bootstrap`, with the attributes of SciPy's.

    Attributes:
        confidence_interval: The named tuple `(low, high)`.
        bootstrap_distribution: The replicates, with resamples on the last axis.
        standard_error: The standard deviation of the replicates.
    """

    confidence_interval: Interval
    bootstrap_distribution: Floats
    standard_error: ScalarOrArray


def bootstrap(
    data: Sequence[ArrayLike],
    statistic: Callable[..., Any],
    *,
    n_resamples: int = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool = False,
    axis: int = 0,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "BCa",
    bootstrap_result: BootstrapResult | None = None,
    rng: Seed = None,
    random_state: Seed = None,
) -> BootstrapResult:
    """Compute what `scipy.stats.bootstrap` does for NumPy input, from other random streams.

    Args:
        data: A sequence of samples, such as `(x,)`.
        statistic: A function that takes one argument for each sample.
        n_resamples: The number of resamples.
        batch: The maximum number of resamples in one call of a vectorized statistic.
        vectorized: Whether `statistic` takes stacks of resamples and `axis`. If None, stacked calls
            are used where it has that parameter and they equal one-dimensional calls.
        paired: Whether all samples are resampled by the same rows.
        axis: The axis of the observations.
        confidence_level: The coverage probability, between 0 and 1.
        alternative: "two-sided", "less" or "greater".
        method: "percentile", "basic" or "BCa".
        bootstrap_result: An earlier result, whose replicates are included in this one.
        rng: A seed or a `Generator`.
        random_state: SciPy's older name for `rng`. An integer seeds a `RandomState`.

    Returns:
        The interval, the replicates and the standard error.
    """
    if vectorized not in (True, False, None):
        raise ValueError(f"vectorized must be one of (True, False, None), not {vectorized!r}")
    if paired not in (True, False):
        raise ValueError(f"paired must be one of (True, False), not {paired!r}")
    earlier = np.empty(0)
    if bootstrap_result is not None:
        if not hasattr(bootstrap_result, "bootstrap_distribution"):
            raise ValueError("bootstrap_result must have the attribute bootstrap_distribution")
        earlier = np.asarray(bootstrap_result.bootstrap_distribution)
    options = Options(
        n_resamples=validate_resample_count(n_resamples, 0 if earlier.size else 1),
        method=validate_choice("method", method, ("percentile", "basic", "bca")),
        confidence_level=validate_confidence_level(confidence_level),
        alternative=validate_choice("alternative", alternative, ALTERNATIVES),
        keep_replicates=True,
        # The same seed must not repeat the earlier resamples.
        seed=_derive_scipy_seed(rng, random_state) + (earlier.shape[-1] << 128),
        workers=None,
        progress=False,
        omit_missing=False,
    )
    max_height = None if batch is None else validate_integer("batch", batch, 1)
    samples = _broadcast_samples(data, axis, paired)
    task = build_scipy_task(samples, statistic, vectorized, paired, max_height)
    [table] = execute_tasks([task], options, Procedure(_build_replicate_table))
    values = table.get_column("replicates")
    replicates = values[:, 1:]
    if earlier.size:
        replicates = np.concatenate([earlier.reshape(len(values), -1), replicates], axis=1)
    columns = _compute_intervals(values[:, 0], replicates, table, options)
    shape = table.output_shape + task.batch.shape
    dtype = _get_result_dtype(FunctionStatistic(statistic, vectorized), samples)
    low, high, standard_error = (column.astype(dtype).reshape(shape)[()] for column in columns)
    distribution = replicates.astype(dtype).reshape(*shape, -1)
    return BootstrapResult(Interval(low, high), distribution, standard_error)


def _build_replicate_table(inputs: InferenceInputs, options: Options) -> IntervalTable:
    """Return the estimate and the replicates as one column, and BCa's acceleration if needed."""
    values = inputs.replicates.values
    table = IntervalTable(len(values), {"replicates": values}, inputs.replicates.output_shape)
    if options.method == "bca":
        table.columns["acceleration"] = inputs.skewness / 6
    return table


def _compute_intervals(
    estimates: Floats, replicates: Floats, table: IntervalTable, options: Options
) -> tuple[Floats, Floats, Floats]:
    """Return the endpoints and standard errors. As in SciPy, one NaN replicate makes them NaN."""
    bound: bounds.Bound
    with np.errstate(all="ignore"):
        distribution = InterpolatedDistribution(estimates, replicates)
        if options.method == "bca":
            acceleration = table.get_column("acceleration")[:, None]
            bound = partial(bounds.compute_bca_bound, distribution, acceleration)
        else:
            bound = partial(bounds.REPLICATE_ONLY_BOUNDS[options.method], distribution)
        low, high = bounds.compute_endpoints(bound, options.tail_probability, options.alternative)
    has_nan = distribution.defined_count[:, 0] < replicates.shape[1]
    standard_error = np.where(has_nan, np.nan, distribution.standard_error[:, 0])
    low[has_nan & (options.alternative != "less")] = np.nan
    high[has_nan & (options.alternative != "greater")] = np.nan
    if has_nan.any() or (
        options.method == "bca" and ((standard_error == 0).any() or distribution.is_one_sided.any())
    ):
        message = "the bootstrap distribution is degenerate, is one-sided or contains NaN"
        warnings.warn(DegenerateDataWarning(message), stacklevel=3)
    return low, high, standard_error


def _get_result_dtype(function: FunctionStatistic, samples: list[Array]) -> DTypeLike:
    """Return the dtype of the statistic's own result for float16 or float32 data, else float64."""
    if not any(sample.dtype in (np.float16, np.float32) for sample in samples):
        return np.float64
    first_series = [sample[(0,) * (sample.ndim - 1)] for sample in samples]
    with np.errstate(all="ignore"):
        dtype = np.asarray(function.unstack()(*first_series)).dtype
    return dtype if dtype.kind == "f" else np.float64


def _derive_scipy_seed(rng: Seed, random_state: Seed) -> int:
    if rng is not None and random_state is not None:
        raise TypeError("pass rng or random_state, not both")
    source = random_state if rng is None else rng
    if source is None or source is np.random:  # as in SciPy, np.random.seed then applies
        source = np.random.mtrand._rand
    if isinstance(random_state, int | np.integer):
        source = np.random.RandomState(random_state)
    if isinstance(source, np.random.RandomState):
        return int(source.randint(2**63 - 1, dtype=np.int64))
    is_integer = isinstance(source, int | np.integer)
    return derive_seed(source if is_integer else np.random.default_rng(source))


def _broadcast_samples(data: Sequence[ArrayLike], axis: int, paired: bool) -> list[Array]:
    """Return the samples, broadcast against each other, with their observations last."""
    if axis != int(axis):
        raise ValueError(f"axis must be an integer, not {axis!r}")
    if not hasattr(data, "__len__") or not len(data):
        raise ValueError("data must be a sequence of at least one sample, such as (x,)")
    arrays = [np.asarray(sample) for sample in data]
    ndim = max(array.ndim for array in arrays)
    if ndim == 0:
        raise ValueError("data must be a sequence of samples, such as (x,), not of numbers")
    arrays = [np.moveaxis(array[(None,) * (ndim - array.ndim)], int(axis), -1) for array in arrays]
    sizes = [array.shape[-1] for array in arrays]
    if min(sizes) < 2:
        raise ValueError("each sample in data must contain two or more observations along axis")
    if paired and len(set(sizes)) > 1:
        raise ValueError(f"paired samples must have the same length along axis, not {sizes}")
    shape = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return [np.broadcast_to(array, (*shape, array.shape[-1])) for array in arrays]
