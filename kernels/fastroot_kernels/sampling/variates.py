"""Exact binomial and gamma variates from the kernels' random streams."""

import math

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, compile_helper, compile_inline
from fastroot_kernels.runtime.vectors import (
    Vector,
    allocate_on_stack,
    cast_bits,
    compute_sqrt,
    multiply_add,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.streams import draw_uniform, draw_uniforms, load_state, store_state

_SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.uint64)
_ONE_BITS = np.float64(1).view(np.uint64)
_TWO_POW_52_BITS = np.float64(2**52).view(np.uint64)  # its least significant bit is worth 1
_LOG_TWO = math.log(2)
_STIRLING_ERRORS = np.array(
    [math.lgamma(k) - (k - 0.5) * math.log(k) + k - math.log(math.tau) / 2 for k in range(1, 33)]
)


@compile_inline
def compute_log(values: Vector) -> Vector:
    """Return the natural logarithm of positive `values`, to double precision.

    For the mantissa m in [√½, √2), log m is the series of 2 artanh((m − 1) / (m + 1)).
    """
    shifted = cast_bits(values, np.uint64) + (_ONE_BITS - _SQRT_HALF_BITS)
    mantissa = cast_bits((shifted & (2**52 - 1)) + _SQRT_HALF_BITS, np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    # The series has two interleaved halves, which halves its latency.
    fourth_power = square * square
    even = multiply_add(fourth_power, 2.0 / 21.0, 2.0 / 17.0)
    odd = multiply_add(fourth_power, 2.0 / 19.0, 2.0 / 15.0)
    for power in range(13, 1, -4):
        even = multiply_add(even, fourth_power, 2.0 / power)
        odd = multiply_add(odd, fourth_power, 2.0 / (power - 2))
    series = multiply_add(multiply_add(even, square, odd), square, 2.0)
    exponent = cast_bits((shifted >> 52) | _TWO_POW_52_BITS, np.float64) - (2.0**52 + 1023)
    return multiply_add(exponent, _LOG_TWO, ratio * series)


@compile_helper
def draw_gammas(stream: Array, shape: float, out: Floats, count: int) -> None:
    """Write `count` gamma variates of `shape` ≥ 1 to `out`, which needs `count + 8` elements.

    The method is Marsaglia and Tsang's, on normals from the polar method. Accepted candidates are
    compacted without a branch, so that successive iterations overlap in the processor.
    """
    assert shape >= 1.0
    state = load_state(stream)
    candidates = allocate_on_stack(8, np.float64)
    d = shape - 1.0 / 3.0
    accepted_count = 0
    c = 1.0 / math.sqrt(9.0 * d)
    while accepted_count < count:
        state, uniform = draw_uniforms(state)
        if shape == 1.0:
            store_vector(out, accepted_count, 0.0 - compute_log(uniform))
            accepted_count += 8
            continue
        state, x = draw_uniforms(state)
        state, y = draw_uniforms(state)
        x = 2.0 * x - 1.0
        squared_radius = x * x + y * y
        normal = x * compute_sqrt(-2.0 * compute_log(squared_radius) / squared_radius)
        root = 1.0 + c * normal
        cube = root * root * root
        is_accepted = compute_log(uniform) < 0.5 * normal * normal + d * (
            (1.0 - cube) + compute_log(cube)
        )
        store_vector(
            candidates,
            0,
            select_where((squared_radius < 1.0) & (root > 0.0) & is_accepted, d * cube, 0.0),
        )
        for index in range(8):
            out[np.uint64(accepted_count)] = candidates[index]
            accepted_count += candidates[index] > 0.0
    store_state(stream, state)


@compile_helper
def draw_binomial(stream: Array, trial_count: float, probability: float) -> float:
    """Draw a binomial variate: by inversion for a mean under 10, otherwise by Hörmann's BTRS."""
    assert trial_count >= 0.0
    assert 0.0 <= probability <= 1.0
    p = probability if probability <= 0.5 else 1.0 - probability
    odds = p / (1.0 - p)
    mean = trial_count * p
    if mean < 10.0:
        uniform = draw_uniform(stream)
        pmf = math.exp(trial_count * math.log1p(-p))
        count = 0.0
        while uniform > pmf > 0.0 and count < trial_count:
            uniform -= pmf
            count += 1.0
            pmf *= odds * (trial_count - count + 1.0) / count
    else:
        standard_deviation = math.sqrt(mean * (1.0 - p))
        b = 1.15 + 2.53 * standard_deviation
        a = -0.0873 + 0.0248 * b + 0.01 * p
        while True:
            u = draw_uniform(stream) - 0.5
            v = draw_uniform(stream)
            edge_distance = 0.5 - math.fabs(u)
            count = np.floor((2.0 * a / edge_distance + b) * u + mean + 0.5)
            if edge_distance >= 0.07 and v * b <= 0.92 * b - 4.2:
                break
            height = (
                v
                * (2.83 + 5.1 / b)
                * standard_deviation
                / (a / (edge_distance * edge_distance) + b)
            )
            mode = np.floor(mean + p)
            if 0.0 <= count <= trial_count and math.log(height) <= _compute_log_pmf_ratio(
                trial_count, odds, count, mode
            ):
                break
    return count if probability <= 0.5 else trial_count - count


@compile_inline
def _compute_log_pmf_ratio(trial_count: float, odds: float, count: float, mode: float) -> float:
    """Return the binomial log P(`count`) − log P(`mode`), without cancellation for large counts."""
    complement = trial_count - count + 1.0
    mode_complement = trial_count - mode + 1.0
    return (
        (mode + 0.5) * math.log1p((mode - count) / (count + 1.0))
        + (mode_complement - 0.5) * math.log1p((count - mode) / complement)
        + (count - mode) * math.log(odds * complement / (count + 1.0))
        + (_compute_stirling_error(mode + 1.0) + _compute_stirling_error(mode_complement))
        - (_compute_stirling_error(count + 1.0) + _compute_stirling_error(complement))
    )


@compile_inline
def _compute_stirling_error(k: float) -> float:
    """Return log Γ(`k`) minus Stirling's approximation, for an integer `k` ≥ 1."""
    if k <= len(_STIRLING_ERRORS):
        return float(_STIRLING_ERRORS[np.int64(k) - 1])
    inverse = 1.0 / k
    square = inverse * inverse
    return (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) * inverse
