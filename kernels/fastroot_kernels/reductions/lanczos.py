"""The top eigenvalue of wide data, by the Lanczos method.

No covariance matrix is formed: each step multiplies a tile of vectors by the data and by its
transpose. The start vector is random, not the sample's eigenvector, so it has a component along
every eigenvector. A larger eigenvalue would therefore keep the residual above `_TOLERANCE`, the
stopping criterion of each lane.
"""

from typing import NamedTuple

import numpy as np

from fastroot_kernels.reductions.matrix_products import L1_CACHE_ROWS, add_product
from fastroot_kernels.runtime.compilation import (
    ZERO,
    Array,
    Floats,
    Scratch,
    compile_helper,
    compile_kernel,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    compute_sqrt,
    is_any_true,
    load_lanes,
    multiply_add,
    select_max,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.counts import draw_counts
from fastroot_kernels.sampling.samplers import CountSampler

MAX_STEPS = 96
_MAX_RESTARTS = 64
_TOLERANCE = 1e-11
_BAND_SIZE = MAX_STEPS * LANES
# The data entries, per step taken, above which the cost of a convergence check is negligible.
_CHECK_COST = 2000


class LanczosInput(NamedTuple):
    """One dataset of n rows and d variables."""

    rows: Floats  # (n, d)
    columns: Floats  # (d, n) a transposed view of `rows`
    squared_norms: Floats  # (n,)
    unit_indices: Array  # (n,) the unit of each row
    weights: Floats  # (n,)
    start_vector: Floats  # (d,)


class SpectrumSummary(NamedTuple):
    """Properties of each resample and its covariance matrix. Resamples are on the last axis."""

    top_eigenvalue: Floats
    trace: Floats
    total_weight: Floats
    effective_size: Floats  # by Kish's formula
    eigenvector: Floats  # (d, resamples)
    mean: Floats  # (d, resamples)


@compile_kernel
def compute_lanczos_eigenpairs(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: CountSampler,
    data: LanczosInput,
    out: SpectrumSummary,
    scratch: Scratch,
) -> None:
    """Compute the top eigenpair of each resample's covariance matrix, by restarted Lanczos.

    `scratch` holds the counts, then arrays of the shapes (n, LANES), (L1_CACHE_ROWS, LANES) and
    (MAX_STEPS + 2, d, LANES).
    """
    counts = scratch[0][worker]
    mean = scratch[3][worker, 0]
    basis = scratch[3][worker, 1:]
    weights = scratch[1][worker]
    projections = scratch[2][worker]
    row_count, variable_count = data.rows.shape
    eigenvalue = allocate_on_stack(LANES, np.float64)
    for tile in range(task_start, task_stop):
        first_resample = tile * LANES
        draw_counts(sampler, ZERO, tile, counts)
        total_weight = squared_weights = trace = broadcast_scalar(0.0, LANES)
        for row in range(row_count):
            weight = load_lanes(counts, data.unit_indices[row] * LANES) * data.weights[row]
            store_vector(weights, row, weight)
            total_weight += weight
            squared_weights += weight * data.weights[row]
        for row in range(row_count):
            store_vector(weights, row, load_lanes(weights, row) / total_weight)
            trace += load_lanes(weights, row) * data.squared_norms[row]
        _multiply_tile(data.columns, weights, mean)
        for j in range(variable_count):
            store_vector(out.mean, (j, first_resample), load_lanes(mean, j))
            trace -= load_lanes(mean, j) * load_lanes(mean, j)
            store_vector(basis, (0, j), broadcast_scalar(data.start_vector[j], LANES))
        for _ in range(_MAX_RESTARTS):
            if _run_lanczos(data, weights, mean, projections, basis, eigenvalue):
                break
        for j in range(variable_count):
            store_vector(out.eigenvector, (j, first_resample), load_lanes(basis, (0, j)))
        store_vector(out.top_eigenvalue, first_resample, load_lanes(eigenvalue, 0))
        store_vector(out.trace, first_resample, trace)
        store_vector(out.total_weight, first_resample, total_weight)
        store_vector(
            out.effective_size, first_resample, total_weight * (total_weight / squared_weights)
        )


@compile_helper
def _multiply_tile(matrix: Floats, tile: Floats, out: Floats) -> None:
    """Set `out = matrix @ tile`, where `tile` and `out` have `LANES` columns."""
    for row in range(len(out)):
        store_vector(out, row, broadcast_scalar(0.0, LANES))
    flat_tile = tile.reshape(tile.size)
    for start in range(0, len(tile), L1_CACHE_ROWS):
        row_count = L1_CACHE_ROWS if start + L1_CACHE_ROWS < len(tile) else len(tile) - start
        add_product(
            matrix, (ZERO, ZERO + 1), (start, row_count), flat_tile[start * LANES :], out, ZERO
        )


@compile_helper
def _apply_covariance(
    data: LanczosInput,
    weights: Floats,
    mean: Floats,
    projections: Floats,
    vector: Floats,
    out: Floats,
) -> Vector:
    """Set `out` to each lane's covariance matrix times `vector`, and return the variance along it.

    `vector`, `mean` and `out` are (d, LANES). Each range of rows is used for both products while it
    is in the cache.
    """
    projected_mean = variance = broadcast_scalar(0.0, LANES)
    for j in range(len(vector)):
        projected_mean = multiply_add(load_lanes(mean, j), load_lanes(vector, j), projected_mean)
        store_vector(out, j, broadcast_scalar(0.0, LANES))
    flat_projections = projections.reshape(projections.size)
    all_features = ZERO, ZERO + 1
    for start in range(0, len(weights), L1_CACHE_ROWS):
        rows = data.rows[start : start + L1_CACHE_ROWS]
        _multiply_tile(rows, vector, projections)
        for row in range(len(rows)):
            deviation = load_lanes(projections, row) - projected_mean
            store_vector(projections, row, load_lanes(weights, start + row) * deviation)
            variance = multiply_add(load_lanes(projections, row), deviation, variance)
        add_product(data.columns, all_features, (start, len(rows)), flat_projections, out, ZERO)
    return variance


@compile_helper
def normalize_vector(vector: Floats) -> Vector:
    """Scale each nonzero lane of `vector` (d, LANES) to unit length, and return its former norm."""
    squared_norm = broadcast_scalar(0.0, LANES)
    for j in range(len(vector)):
        squared_norm = multiply_add(load_lanes(vector, j), load_lanes(vector, j), squared_norm)
    scale = select_where(squared_norm > 0.0, 1.0 / compute_sqrt(squared_norm), 0.0)
    for j in range(len(vector)):
        store_vector(vector, j, load_lanes(vector, j) * scale)
    return compute_sqrt(squared_norm)


@compile_helper
def _run_lanczos(
    data: LanczosInput,
    weights: Floats,
    mean: Floats,
    projections: Floats,
    basis: Floats,
    eigenvalue: Floats,
) -> bool:
    """Take up to `MAX_STEPS` steps from `basis[0]`, and return whether every lane converged.

    `eigenvalue` (LANES,) receives the top Ritz value, and `basis[0]` its Ritz vector.
    """
    diagonal = allocate_on_stack(_BAND_SIZE, np.float64)
    off_diagonal = allocate_on_stack(_BAND_SIZE, np.float64)
    candidate = allocate_on_stack(_BAND_SIZE, np.float64)
    coefficients = allocate_on_stack(_BAND_SIZE, np.float64)
    normalize_vector(basis[0])
    is_active = broadcast_scalar(0.0, LANES) == 0.0
    step_count = 0
    while step_count < MAX_STEPS and is_any_true(is_active):
        current_vector = basis[step_count]
        next_vector = basis[step_count + 1]
        variance = _apply_covariance(data, weights, mean, projections, current_vector, next_vector)
        for j in range(len(current_vector)):
            residual = load_lanes(next_vector, j) - variance * load_lanes(current_vector, j)
            if step_count:
                residual -= load_lanes(off_diagonal, (step_count - 1) * LANES) * load_lanes(
                    basis, (step_count - 1, j)
                )
            store_vector(next_vector, j, residual)
        norm = normalize_vector(next_vector)
        store_vector(diagonal, step_count * LANES, variance)
        store_vector(off_diagonal, step_count * LANES, norm)
        store_vector(coefficients, step_count * LANES, broadcast_scalar(0.0, LANES))
        step_count += 1
        should_check = (
            step_count <= 12 or step_count % 4 == 0 or _CHECK_COST * step_count < data.rows.size
        )
        if should_check or is_any_true(is_active & (norm < 1e-6 * load_lanes(eigenvalue, 0))):
            ritz_value = _compute_tridiagonal_eigenpair(
                diagonal, off_diagonal, step_count, candidate
            )
            store_vector(
                eigenvalue, 0, select_where(is_active, ritz_value, load_lanes(eigenvalue, 0))
            )
            for index in range(0, step_count * LANES, LANES):
                store_vector(
                    coefficients,
                    index,
                    select_where(
                        is_active, load_lanes(candidate, index), load_lanes(coefficients, index)
                    ),
                )
            is_active &= (
                norm * load_lanes(candidate, (step_count - 1) * LANES) > _TOLERANCE * ritz_value
            )

    for step in range(step_count):
        for j in range(basis.shape[1]):
            term = load_lanes(basis, (step, j)) * load_lanes(coefficients, step * LANES)
            store_vector(basis, (0, j), load_lanes(basis, (0, j)) + term if step else term)
    normalize_vector(basis[0])
    return not is_any_true(is_active)


@compile_helper
def _compute_tridiagonal_eigenpair(
    diagonal: Floats, off_diagonal: Floats, size: int, eigenvector: Floats
) -> Vector:
    """Return the top eigenvalue of a symmetric tridiagonal matrix, by Sturm bisection.

    The arrays are flat tiles of `size` rows. `eigenvector` receives the unit eigenvector, computed
    from the pivots of the last factorization.
    """
    low = max_off_diagonal = broadcast_scalar(0.0, LANES)
    stop = size * LANES
    for index in range(0, stop, LANES):
        low = select_max(load_lanes(diagonal, index), low)
        if index:
            max_off_diagonal = select_max(load_lanes(off_diagonal, index - LANES), max_off_diagonal)
    high = (low + 2.0 * max_off_diagonal) * (1.0 + 1e-15) + 1e-300
    for iteration in range(51):
        shift = 0.5 * (low + high) if iteration < 50 else high
        pivot = shift - load_lanes(diagonal, stop - LANES)
        is_upper_bound = pivot > 0.0
        for index in range(stop - LANES, 0, -LANES):
            ratio = load_lanes(off_diagonal, index - LANES) / pivot
            store_vector(eigenvector, index, ratio)
            pivot = (shift - load_lanes(diagonal, index - LANES)) - ratio * load_lanes(
                off_diagonal, index - LANES
            )
            is_upper_bound &= pivot > 0.0
        low = select_where(is_upper_bound, low, shift)
        high = select_where(is_upper_bound, shift, high)
    entry = squared_norm = broadcast_scalar(1.0, LANES)
    store_vector(eigenvector, 0, entry)
    for index in range(LANES, stop, LANES):
        entry *= load_lanes(eigenvector, index)
        squared_norm = multiply_add(entry, entry, squared_norm)
        store_vector(eigenvector, index, entry)
    for index in range(0, stop, LANES):
        store_vector(
            eigenvector, index, load_lanes(eigenvector, index) / compute_sqrt(squared_norm)
        )
    return low
