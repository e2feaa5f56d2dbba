"""Subsampling (Politis and Romano), with Bickel and Sakov's choice of the subsample size."""

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.core.errors import UnusableError
from fastroot.core.options import Options
from fastroot.design.replicates import Flags
from fastroot.design.schemes import RandomSubsets, SlidingWindows
from fastroot.inference import flags
from fastroot.inference.bounds import IntervalMethod, compute_basic_bound
from fastroot.inference.distribution import Distribution, Pivots
from fastroot.inference.inputs import InferenceInputs, SampleInputs
from fastroot.inference.interval_table import IntervalTable
from fastroot.inference.intervals import build_interval_table, check_estimates
from fastroot.reducers.jackknife import JackknifeEstimator

# The ratio of consecutive candidate sizes.
_SIZE_RATIO = 0.75
# The bias, in standard errors, that is flagged. That of a maximum's subsamples is about 1.
_MAX_BIAS = 6
# The bias, in standard errors, up to which the interval is symmetric. A median's is under 0.3.
_MAX_SYMMETRIC_BIAS = 0.5


class Subsampler(NamedTuple):
    """Computes subsampling intervals. The fields are the arguments of `subsample`.

    Attributes:
        size: The rows in each subsample, or None to choose it from the data.
        rate: The estimate converges as n^rate.
        contiguous: Whether the subsamples are all windows of consecutive rows.
    """

    size: int | None
    rate: float
    contiguous: bool

    def compute_table(self, inputs: InferenceInputs, options: Options) -> IntervalTable:
        """Return the intervals of `inputs`, which has only the estimates."""
        assert isinstance(inputs, SampleInputs)
        assert isinstance(inputs.auxiliary, JackknifeEstimator)
        row_count = inputs.design.row_count
        if self.size is not None and self.size >= row_count:
            raise UnusableError(
                f"size must be less than the {row_count:,} observations, not {self.size:,}"
            )
        check_estimates(inputs, options)
        size, distribution = self._select_size(inputs, options.n_resamples)
        flag_sets = [
            flags.compute_replicate_flags(distribution, options.tail_probability, False),
            self._compute_flags(inputs, distribution),
        ]
        method = _select_method(distribution)
        table = build_interval_table(distribution, inputs.replicates, method, flag_sets, options)
        n_resamples = distribution.replicates.shape[1]
        table.columns |= {"n": row_count, "size": size, "n_resamples": n_resamples}
        table.columns["backend"] = inputs.auxiliary.reducers[0].backend
        return table

    def _select_size(self, inputs: SampleInputs, n_resamples: int) -> tuple[int, Distribution]:
        """Return the size whose roots are closest to the next smaller size's, with its roots."""
        sizes = list_candidate_sizes(inputs.design.row_count) if self.size is None else [self.size]
        compute = partial(self._compute_distribution, inputs, n_resamples, 1 / len(sizes))
        current = compute(sizes[0])
        best = sizes[0], current
        min_distance = math.inf
        for size, next_size in itertools.pairwise(sizes):
            following = compute(next_size)
            distance = sum(
                map(compute_kolmogorov_distance, current.roots, following.roots, strict=True)
            )
            if distance < min_distance:
                best = size, current
                min_distance = distance
            current = following
        return best

    def _compute_distribution(
        self, inputs: SampleInputs, n_resamples: int, progress_fraction: float, size: int
    ) -> Distribution:
        """Return the distribution of the statistic over subsamples of `size` rows."""
        assert isinstance(inputs.auxiliary, JackknifeEstimator)
        [reducer], request, executor = inputs.auxiliary
        row_count = inputs.design.row_count
        if self.contiguous:
            n_resamples = row_count - size + 1
        scheme = SlidingWindows(size) if self.contiguous else RandomSubsets(size)
        subsample_reducer = reducer.replace_design(inputs.design, scheme)
        replicates = subsample_reducer.compute_replicates(
            request.derive_stream(size)._replace(n_resamples=n_resamples),
            executor.scale_progress(progress_fraction),
        )
        reducer.backend = subsample_reducer.backend
        root_scale = (size / row_count) ** self.rate
        if self.rate == 0.5:  # the finite-population correction
            root_scale /= math.sqrt(1 - size / row_count)
        return Distribution(
            inputs.estimate[:, 0], replicates.values[:, 1:], row_count, self.rate, root_scale
        )

    def _compute_flags(self, inputs: SampleInputs, distribution: Distribution) -> Flags:
        """Return the sample's flags, except those that do not apply to this subsampling."""
        inapplicable = ["inconsistent", "small_eigengap"]
        if self.rate != 0.5:
            inapplicable.append("heavy_tail")
        if self.contiguous:
            inapplicable.append("serial_dependence")
        sample_flags = {
            cause: mask
            for cause, mask in flags.compute_sample_flags(inputs).items()
            if not cause.startswith(tuple(inapplicable))
        }
        standard_error = distribution.standard_error
        is_biased = (np.abs(distribution.bias) > _MAX_BIAS * standard_error) & (standard_error > 0)
        return sample_flags | {"large_bias:size": is_biased}


def _select_method(distribution: Distribution) -> IntervalMethod:
    """Return the symmetric interval where the roots are centered on 0, and otherwise the basic one.

    Subsamples are more skewed than the sample, an error that cancels in the absolute roots. But
    those would discard the bias of a maximum or of tied eigenvalues, and double the width.
    """
    estimate = distribution.estimate
    deviations = distribution.replicates - estimate
    is_two_sided = (deviations < 0).any(axis=1) & (deviations > 0).any(axis=1)
    is_unbiased = np.abs(distribution.bias) <= _MAX_SYMMETRIC_BIAS * distribution.standard_error
    scale = np.full(estimate.shape, distribution.root_scale)
    absolute_roots = Pivots(np.abs(deviations, out=deviations), estimate, scale)
    basic = IntervalMethod(partial(compute_basic_bound, distribution), "basic")
    symmetric = IntervalMethod(partial(_compute_symmetric_bound, absolute_roots), "symmetric")
    return basic.replace_where(is_two_sided[:, None] & is_unbiased, symmetric)


def _compute_symmetric_bound(roots: Pivots, probability: Floats, mc_offset: Floats) -> Floats:
    """Return θ̂ ± s q, where q is the |2p − 1|-quantile of |θ* − θ̂| and s is `root_scale`."""
    sign = np.sign(probability - 0.5)
    quantile = roots.compute_quantiles(np.abs(2 * probability - 1), sign * mc_offset)
    return roots.estimate + sign * roots.standard_error * quantile


def list_candidate_sizes(row_count: int) -> list[int]:
    """Return the distinct ⌈0.75ʲ n⌉ between n^⅓ and n^⅔ in decreasing order, for n rows."""
    exponents = range(1, int(math.log(row_count, 1 / _SIZE_RATIO)) + 2)
    sizes = dict.fromkeys(math.ceil(_SIZE_RATIO**exponent * row_count) for exponent in exponents)
    candidates = [size for size in sizes if row_count <= size**3 <= row_count**2]
    return candidates or [max(row_count // 2, 1)]


def compute_kolmogorov_distance(left: Floats, right: Floats) -> float:
    """Return the largest difference between the distribution functions of two sorted samples."""
    pooled = np.concatenate([left, right])
    order = pooled.argsort(kind="stable")  # merges the two sorted runs
    merged = pooled[order]
    differences = np.where(order < len(left), 1 / len(left), -1 / len(right)).cumsum()
    return float(np.abs(differences[:-1][merged[1:] != merged[:-1]]).max(initial=0))
