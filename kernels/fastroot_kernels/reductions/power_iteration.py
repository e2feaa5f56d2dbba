"""The top eigenvalue of small covariance matrices, by power iteration with repeated squaring.

The iteration runs on the whole matrix, M ← M², so there is no start vector that could miss the top
direction, and s steps give the power 2ˢ. With M scaled to trace 1, its purity tr M² is a lower
bound on its top eigenvalue, which proves convergence. With tied eigenvalues the purity stays below
1, but after `_MAX_STEPS` only eigenvalues within 1e-11 of the top contribute to M.
"""

from fastroot_kernels.reductions.lanczos import normalize_vector
from fastroot_kernels.runtime.compilation import (
    Floats,
    Integers,
    Scratch,
    compile_inline,
    compile_kernel,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    broadcast_scalar,
    is_any_true,
    load_lanes,
    multiply_add,
    select_max,
    select_where,
    store_vector,
)

_MAX_STEPS = 42
# 1 − purity before the last squaring. The Rayleigh quotient's error is its fourth power.
_IMPURITY_TOLERANCE = 1e-4


@compile_kernel
def compute_top_eigenpairs(
    task_start: int,
    task_stop: int,
    worker: int,
    entries: Floats,
    entry_indices: Integers,
    eigenvalues: Floats,
    eigenvectors: Floats,
    scratch: Scratch,
) -> None:
    """Compute the top eigenpair of each matrix `entries[entry_indices, m]`, `LANES` per task.

    Parameters
    ----------
    entries : (distinct entries, matrices)
    entry_indices : (d, d)
    eigenvalues : (matrices,)
    eigenvectors : (d, matrices)
    scratch
        Two arrays of shape (d, d, LANES), with d rounded up to an even number.
    """
    size = len(entry_indices)
    zero = broadcast_scalar(0.0, LANES)
    for tile in range(task_start, task_stop):
        column = tile * LANES
        power = scratch[0][worker]
        next_power = scratch[1][worker]
        trace = zero
        for i in range(size):
            trace += load_lanes(entries, (entry_indices[i, i], column))
        scale = select_where(trace > 0.0, 1.0 / trace, 0.0)
        for i in range(len(power)):
            for j in range(len(power)):
                is_in_bounds = i < size and j < size
                entry = load_lanes(entries, (entry_indices[i, j], column)) if is_in_bounds else zero
                store_vector(power, (i, j), entry * scale)

        # Converged lanes are squared further, which changes nothing beyond rounding.
        scale = broadcast_scalar(1.0, LANES)
        for _ in range(_MAX_STEPS):
            purity = _compute_square(power, size, scale * scale, next_power)
            power, next_power = next_power, power
            scale = 1.0 / select_max(purity, 1e-9)  # at least 1/d, unless the matrix is 0
            if not is_any_true((purity < 1.0 - _IMPURITY_TOLERANCE) & (trace > 0.0)):
                break

        # The row with the largest diagonal entry is proportional to the eigenvector.
        vector = power[0]
        max_diagonal = load_lanes(vector, 0)
        for i in range(1, size):
            is_larger = load_lanes(power, (i, i)) > max_diagonal
            max_diagonal = select_max(load_lanes(power, (i, i)), max_diagonal)
            for j in range(size):
                entry = select_where(is_larger, load_lanes(power, (i, j)), load_lanes(vector, j))
                store_vector(vector, j, entry)
        normalize_vector(vector)
        rayleigh_quotient = zero
        for i in range(size):
            store_vector(eigenvectors, (i, column), load_lanes(vector, i))
            product = zero
            for j in range(size):
                entry = load_lanes(entries, (entry_indices[i, j], column))
                product = multiply_add(entry, load_lanes(vector, j), product)
            rayleigh_quotient += product * load_lanes(vector, i)
        store_vector(eigenvalues, column, rayleigh_quotient)


@compile_inline
def _compute_square(matrix: Floats, size: int, scale: Vector, out: Floats) -> Vector:
    """Set `out = scale * matrix²` for a symmetric `matrix`, in 2 × 2 blocks. Return its trace.

    Rows and columns from `size` on are zero.
    """
    trace = broadcast_scalar(0.0, LANES)
    for i in range(0, len(matrix), 2):
        for j in range(0, i + 1, 2):
            a = b = c = d = broadcast_scalar(0.0, LANES)
            for k in range(size):
                top = load_lanes(matrix, (i, k))
                bottom = load_lanes(matrix, (i + 1, k))
                left = load_lanes(matrix, (j, k))
                right = load_lanes(matrix, (j + 1, k))
                a = multiply_add(top, left, a)
                b = multiply_add(top, right, b)
                c = multiply_add(bottom, left, c)
                d = multiply_add(bottom, right, d)
            block = a * scale, b * scale, c * scale, d * scale
            for corner in range(4):
                store_vector(out, (i + (corner >> 1), j + (corner & 1)), block[corner])
                store_vector(out, (j + (corner & 1), i + (corner >> 1)), block[corner])
            if i == j:
                trace += block[0] + block[3]
    return trace
