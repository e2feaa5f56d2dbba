"""Solves one small symmetric positive definite system in each vector lane."""

import numpy as np

from fastroot_kernels.runtime.compilation import Floats, Scratch, compile_kernel
from fastroot_kernels.runtime.vectors import (
    LANES,
    broadcast_scalar,
    load_lanes,
    select_min,
    select_where,
    store_vector,
)


@compile_kernel
def solve_systems(
    start_tile: int,
    stop_tile: int,
    worker_index: int,
    systems: Floats,
    output: Floats,
    scratch: Scratch,
) -> None:
    """Solve the systems in tiles `start_tile` to `stop_tile` by LDLᵀ decomposition.

    `systems` is (size × (size + 3) / 2, system_count): the lower triangle in row-major order, then
    the right-hand side. `output` is (size + 1, system_count): the solution, then the smallest pivot
    divided by the larger of 1 and the largest diagonal entry. `scratch[0]` is
    (worker_count, size + 1, size + 1, LANES).
    """
    size = len(output) - 1
    factors = scratch[0][worker_index]
    for system_index in range(start_tile * LANES, stop_tile * LANES, LANES):
        entry_index = 0
        min_pivot = broadcast_scalar(np.inf, LANES)
        max_diagonal = broadcast_scalar(1.0, LANES)
        # The right-hand side is row `size`. `factors` holds Lᵀ above the diagonal, 1/D on it,
        # and LD below it.
        for i in range(size + 1):
            for j in range(i + 1 if i < size else size):
                entry = load_lanes(systems, (entry_index, system_index))
                remainder = entry
                for k in range(j):
                    remainder -= load_lanes(factors, (i, k)) * load_lanes(factors, (k, j))
                entry_index += 1
                if j < i:
                    store_vector(factors, (i, j), remainder)
                    store_vector(factors, (j, i), remainder * load_lanes(factors, (j, j)))
                else:
                    store_vector(factors, (i, i), 1.0 / remainder)
                    min_pivot = select_min(remainder, min_pivot)
                    max_diagonal = select_where(entry > max_diagonal, entry, max_diagonal)
        for i in range(size - 1, -1, -1):
            remainder = load_lanes(factors, (i, size))
            for j in range(i + 1, size):
                remainder -= load_lanes(factors, (i, j)) * load_lanes(output, (j, system_index))
            store_vector(output, (i, system_index), remainder)
        store_vector(output, (size, system_index), min_pivot / max_diagonal)
