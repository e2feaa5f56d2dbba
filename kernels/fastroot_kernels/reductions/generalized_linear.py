"""Newton's method for logistic and Poisson regression, with one resample in each vector lane.

The predictors are whitened, so that the sample's information matrix is the identity. A direction in
which a resample has neither information nor score is *null*: its predictors are aliased there, or
have separated some rows, whose variance then tends to 0. No step is taken in such a direction, and
the coefficients that depend on it are undefined.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastroot_kernels.reductions.matrix_products import add_product
from fastroot_kernels.runtime.compilation import (
    ZERO,
    Array,
    Floats,
    Integers,
    Scratch,
    compile_helper,
    compile_inline,
    compile_kernel,
    compile_subroutine,
)
from fastroot_kernels.runtime.vectors import (
    HAS_AVX512,
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    cast_bits,
    compute_abs,
    load_lanes,
    load_vector,
    multiply_add,
    select_max,
    select_min,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.counts import draw_counts
from fastroot_kernels.sampling.samplers import CountSampler

# Linear predictors are clipped to this magnitude, so that no product of two means overflows.
MAX_EXPONENT = 300.0
# The vectors that `_update_lane` stores after the conjugate directions.
WORK_VECTOR_COUNT = 5

_MAX_ITERATIONS = 200
_BLOCK_LENGTH = 64  # the rows of three tiles that fit in the L1 cache
_BLOCK_SIZE = _BLOCK_LENGTH * LANES
# Several rows share one evaluation of the exponential, to hide the latency of its series.
_EXP_WIDTH = 4 * LANES if HAS_AVX512 else 2 * LANES
# After a squared decrement below this multiple of the tolerance, the information has converged.
_REUSE_FACTOR = 1e6
_FINISHED = -1.0  # replaces the squared decrement of a lane that has converged
# The information and the score of a null direction of unit length are below these.
_NULL_INFORMATION = 1e-11
_NULL_SCORE = 1e-9
_ROUNDING_INFORMATION = 1e-15
# A smaller cosine between a null direction and a coefficient's gradient is rounding error.
_MIN_COSINE = 1e-6
# Separated rows stop moving once one of their directions is null. The other directions that only
# those rows determine then have slightly more information, and are known less precisely.
_SEPARATED_INFORMATION = 1e-7
_MIN_SEPARATED_COSINE = 1e-3

# Adding this rounds to an integer k, and leaves the biased exponent of 2ᵏ in the low bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52 + 1023
_LOG_2 = math.log(2)
_LOG_2_REMAINDER = 2.3190468138462996e-17  # the rounding error of `_LOG_2`
_TAYLOR_COEFFICIENTS = np.array([1 / math.factorial(degree) for degree in range(12, -1, -1)])


class WhitenedModel(NamedTuple):
    """A regression whose linear predictor is `offsets + δ @ predictors`, to be solved for δ.

    The weight of row i in a resample is the sum of `entry_weights` times the counts of
    `entry_units`, over the entries from `entry_starts[i]` to `entry_starts[i + 1]`. One row can
    therefore represent all the equal rows of a sample.

    If `resample_length` is not 0, the rows are instead those of each resample in turn, with one of
    the `entry_weights` each. The lanes then hold consecutive rows of one resample, and row indices
    in this module count vectors of `LANES` rows.
    """

    is_logistic: bool
    predictors: Floats  # (coefficients, rows)
    offsets: Floats  # (rows,)
    responses: Floats  # (rows,)
    entry_starts: Integers  # (rows + 1,)
    entry_units: Integers  # (entries,)
    entry_weights: Floats  # (entries,)
    gradients: Floats  # (coefficients, coefficients) of each coefficient by δ, with unit length
    tolerance: float  # the squared Newton decrement at which the next step is the last
    resample_length: int = 0  # in vectors


@partial(compile_helper, fastmath={"reassoc"})
def _compute_dot(left: Floats, right: Floats, length: int) -> float:
    total = 0.0
    for index in range(length):
        total += left[index] * right[index]
    return total


@compile_inline
def _load_row(model: WhitenedModel, values: Floats, row: int) -> Vector:
    """Return the entry of `values` (rows,) in each lane."""
    if model.resample_length:
        return load_lanes(values, row * LANES)
    return broadcast_scalar(values[np.uint64(row)], LANES)


@compile_inline
def _add_predictor_products(
    model: WhitenedModel,
    first: int,
    start: int,
    count: int,
    terms: Floats,
    out: Floats,
    column: int,
) -> None:
    """Multiply the predictors from `first` on by the flat tile `terms`, as `add_product` does.

    Under `model.resample_length`, lane 0 receives the sum of all lanes.
    """
    if model.resample_length:
        for j in range(first, len(out)):
            predictor = model.predictors[j, start * LANES :]
            out[j, column] += _compute_dot(predictor, terms, count * LANES)
    else:
        add_product(model.predictors, (first, ZERO + 1), (start, count), terms, out, column)


@compile_inline
def _compute_exp(exponent: Vector) -> Vector:
    """Return 2ᵏ exp(r), where `exponent` is k log 2 + r, by the Taylor series of exp(r)."""
    exponent = select_min(select_max(exponent, -MAX_EXPONENT), MAX_EXPONENT)
    shifted = multiply_add(exponent, 1 / _LOG_2, _ROUNDING_OFFSET)
    power = shifted - _ROUNDING_OFFSET
    remainder = multiply_add(power, -_LOG_2_REMAINDER, multiply_add(power, -_LOG_2, exponent))
    series = broadcast_scalar(_TAYLOR_COEFFICIENTS[0], _EXP_WIDTH)
    for index in range(1, len(_TAYLOR_COEFFICIENTS)):
        series = multiply_add(series, remainder, _TAYLOR_COEFFICIENTS[index])
    return series * cast_bits(cast_bits(shifted, np.uint64) << 52, np.float64)


@compile_subroutine
def _add_derivatives(
    model: WhitenedModel,
    start: int,
    count: int,
    weights: Floats,
    trial: Floats,
    needs_information: bool,
    out: Floats,
) -> None:
    """Add the derivatives of the log-likelihood of `count` rows from `start`, at δ = `trial`.

    `weights` is a flat tile, and is overwritten. `out` is (size, (size + 1) × LANES): the lower
    triangle of the information matrix, if `needs_information`, and the score as the last column.
    """
    size = len(trial)
    terms = allocate_on_stack(_BLOCK_SIZE, np.float64)
    exponentials = allocate_on_stack(_BLOCK_SIZE, np.float64)
    # The exponential reads past the last row, where uninitialized subnormal values are very slow.
    store_vector(terms, (count * LANES - 1) & -_EXP_WIDTH, broadcast_scalar(0.0, _EXP_WIDTH))
    for index in range(count):
        linear = _load_row(model, model.offsets, start + index)
        for j in range(size):
            predictor = _load_row(model, model.predictors[j], start + index)
            linear = multiply_add(load_lanes(trial, j), predictor, linear)
        store_vector(terms, index * LANES, linear)
    for index in range(0, count * LANES, _EXP_WIDTH):
        exponent = load_vector(terms, index, _EXP_WIDTH)
        if model.is_logistic:  # the smaller of μ and 1 − μ then keeps its relative precision
            exponent = 0.0 - compute_abs(exponent)
        store_vector(exponentials, index, _compute_exp(exponent))
    for index in range(count):
        exponential = load_lanes(exponentials, index * LANES)
        response = _load_row(model, model.responses, start + index)
        if model.is_logistic:
            larger = 1.0 / (1.0 + exponential)
            smaller = exponential * larger
            is_likely = load_lanes(terms, index * LANES) > 0.0
            variance = smaller * larger
            residual = select_where(is_likely, smaller + (response - 1.0), response - smaller)
        else:
            variance = exponential
            residual = response - variance
        weight = load_lanes(weights, index * LANES)
        store_vector(terms, index * LANES, weight * residual)
        store_vector(weights, index * LANES, weight * variance)
    _add_predictor_products(model, ZERO, start, count, terms, out, size * LANES)
    for j in range(size if needs_information else 0):
        for index in range(count):
            predictor = _load_row(model, model.predictors[j], start + index)
            store_vector(terms, index * LANES, load_lanes(weights, index * LANES) * predictor)
        _add_predictor_products(model, j, start, count, terms, out, j * LANES)


@compile_helper
def _solve_newton_step(
    derivatives: Floats, lane: int, null_information: float, work: Floats
) -> float:
    """Solve for the step of `lane` by conjugate directions, and return the squared decrement.

    Row j of `work` receives unit vector j, made conjugate to the earlier directions. `work[-1]`
    receives the step, and `work[-2]` each direction's reciprocal information, or 0 if it is null.
    """
    size = len(derivatives)
    information = work[size]
    score = work[size + 1]
    scales = work[size + 2]
    reciprocals = work[-2]
    step = work[-1]
    decrement = 0.0
    for j in range(size):
        direction = work[j]
        for k in range(j + 1):
            information[k] = derivatives[j, k * LANES + lane]
            direction[k] = k == j
        score[j] = derivatives[j, size * LANES + lane]
        step[j] = 0.0
        pivot = information[j]
        scales[j] = pivot if pivot > 1.0 else 1.0
        for k in range(j):
            product = _compute_dot(work[k], information, k + 1)
            factor = product * reciprocals[k]
            pivot -= factor * product
            for i in range(k + 1):
                direction[i] -= factor * work[k, i]
        squared_norm = 0.0
        for i in range(j + 1):
            squared_norm += direction[i] * direction[i] * scales[i]
        slope = _compute_dot(direction, score, j + 1)
        min_pivot = _ROUNDING_INFORMATION * squared_norm
        reciprocals[j] = 1 / (pivot if pivot > min_pivot else min_pivot)
        is_stationary = slope * slope < _NULL_SCORE * _NULL_SCORE * squared_norm
        if is_stationary and pivot < null_information * squared_norm:
            reciprocals[j] = 0.0
        decrement += slope * slope * reciprocals[j]
        for i in range(j + 1):
            step[i] += slope * reciprocals[j] * direction[i]
    return decrement


@compile_helper
def _mark_undefined(gradients: Floats, work: Floats, min_cosine: float, is_defined: Array) -> bool:
    """Clear `is_defined` for each coefficient that changes along a null direction in `work`.

    Returns whether there is such a direction.
    """
    has_null_direction = False
    for j in range(len(gradients)):
        if work[-2, j] == 0.0:
            has_null_direction = True
            max_product = min_cosine * math.sqrt(_compute_dot(work[j], work[j], j + 1))
            for k in range(len(gradients)):
                if math.fabs(_compute_dot(gradients[k], work[j], j + 1)) > max_product:
                    is_defined[k] = False
    return has_null_direction


@compile_subroutine
def _update_lane(
    model: WhitenedModel,
    lane: int,
    derivatives: Floats,
    trial: Floats,
    work: Floats,
    decrements: Floats,
    change: Floats,
    is_defined: Array,
) -> None:
    """Accept the `trial` of `lane` as its `change` and take a Newton step, or halve the last step.

    A step is accepted if it has not passed the maximum on its line, or if the decrement has halved.
    """
    size = len(trial)
    decrement = _solve_newton_step(derivatives, lane, _NULL_INFORMATION, work)
    slope = 0.0
    for j in range(size):
        slope += (trial[j, lane] - change[j]) * derivatives[j, size * LANES + lane]
    # The first step only assumes the information, which cannot show a null direction.
    is_converged = decrement <= model.tolerance and decrements[lane] < math.inf
    if not (is_converged or slope >= 0.0 or decrement < 0.5 * decrements[lane]):
        for j in range(size):
            trial[j, lane] = 0.5 * (trial[j, lane] + change[j])
        return
    decrements[lane] = _FINISHED if is_converged else decrement
    for j in range(size):
        is_defined[j] = is_converged
        change[j] = trial[j, lane] + (work[-1, j] if is_converged else 0.0)
        trial[j, lane] += work[-1, j]
    if is_converged and _mark_undefined(model.gradients, work, _MIN_COSINE, is_defined):
        _solve_newton_step(derivatives, lane, _SEPARATED_INFORMATION, work)
        _mark_undefined(model.gradients, work, _MIN_SEPARATED_COSINE, is_defined)


@compile_subroutine
def _fit_lanes(
    model: WhitenedModel,
    first_row: int,
    counts: Array,
    derivatives: Floats,
    trial: Floats,
    work: Floats,
    changes: Floats,
    is_defined: Array,
) -> None:
    """Fit the first `len(changes)` lanes of the flat tile `counts`, starting from δ = 0.

    The first step uses the sample's information, and so gives the one-step estimate. A step that
    follows a very short one reuses the information of that one. Under
    `model.resample_length`, the one resample starts at `first_row`, and its state is in lane 0.
    """
    size, row_count = model.predictors.shape
    stop = first_row + (model.resample_length or row_count)
    zeros = broadcast_scalar(0.0, LANES)
    weights = allocate_on_stack(_BLOCK_SIZE, np.float64)
    decrements = allocate_on_stack(LANES, np.float64)
    store_vector(decrements, 0, zeros + math.inf)
    for j in range(size):
        store_vector(trial, j, zeros)
        for k in range(j + 1):
            store_vector(derivatives, (j, k * LANES), zeros + (k == j) * 1.0)
    needs_information = False
    for _ in range(_MAX_ITERATIONS):
        for j in range(size):
            if model.resample_length:
                store_vector(trial, j, zeros + trial[j, 0])
            for k in range(0 if needs_information else size, size + 1):
                store_vector(derivatives, (j, k * LANES), zeros)
        for start in range(first_row, stop, _BLOCK_LENGTH):
            count = _BLOCK_LENGTH if start + _BLOCK_LENGTH < stop else stop - start
            for index in range(count):
                row = start + index
                if model.resample_length:
                    weight = load_lanes(model.entry_weights, row * LANES)
                else:
                    weight = zeros
                    for entry in range(model.entry_starts[row], model.entry_starts[row + 1]):
                        unit = model.entry_units[np.uint64(entry)]
                        unit_counts = load_lanes(counts, unit * LANES)
                        weight += unit_counts * model.entry_weights[np.uint64(entry)]
                store_vector(weights, index * LANES, weight)
            _add_derivatives(model, start, count, weights, trial, needs_information, derivatives)
        max_decrement = _FINISHED
        for lane in range(len(changes)):
            if decrements[lane] >= 0.0:
                _update_lane(
                    model,
                    lane,
                    derivatives,
                    trial,
                    work,
                    decrements,
                    changes[lane],
                    is_defined[lane],
                )
            if decrements[lane] > max_decrement:
                max_decrement = decrements[lane]
        if max_decrement == _FINISHED:
            return
        needs_information = not needs_information or max_decrement > _REUSE_FACTOR * model.tolerance


@compile_kernel
def fit_resamples(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: CountSampler | None,
    model: WhitenedModel,
    changes: Floats,
    is_defined: Array,
    scratch: Scratch,
) -> None:
    """Fit one tile of `sampler` in each task, or without it one resample of `model`.

    `changes` receives δ, and `is_defined` whether each coefficient converged and is estimable. Both
    are (resamples, size), and must be zero on entry. One worker's `scratch` is a tile of counts,
    (size, (size + 1) × LANES), (size, LANES) and (size + WORK_VECTOR_COUNT, size).
    """
    counts = scratch[0][worker]
    for task in range(task_start, task_stop):
        resamples = slice(task, task + 1)
        if sampler is not None:
            draw_counts(sampler, ZERO, task, counts)
            resamples = slice(task * LANES, (task + 1) * LANES)
        _fit_lanes(
            model,
            task * model.resample_length,
            counts,
            scratch[1][worker],
            scratch[2][worker],
            scratch[3][worker],
            changes[resamples],
            is_defined[resamples],
        )
