"""Sums of features over subsamples, at a cost proportional to the size of the subsample."""

import numpy as np

from fastroot_kernels.runtime.compilation import Floats, Integers, Scratch, compile_kernel
from fastroot_kernels.runtime.vectors import LANES, load_lanes, multiply_add, store_vector
from fastroot_kernels.sampling.row_indices import draw_rows
from fastroot_kernels.sampling.samplers import SubsetSampler

GATHER_ROWS = 32  # the rows of each subsample that are gathered at a time


@compile_kernel
def sum_subsets(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: SubsetSampler,
    values: Floats,
    standardization: Floats,
    factors: Integers,
    sums: Floats,
    scratch: Scratch,
) -> None:
    """Add products of one or two standardized variables over each subsample to `sums`.

    Parameters
    ----------
    values : (variables, datasets, rows)
    standardization : (2, variables, datasets)
        The centers, then the scales.
    factors : (products, 2)
        Variable indices. The second is negative for a single variable.
    sums : (products, datasets, resamples)
    scratch
        Row indices (LANES, size), a false mask (rows,) and values (variables, GATHER_ROWS, LANES).
    """
    row_indices = scratch[0][worker]
    is_selected = scratch[1][worker]
    gathered = scratch[2][worker]
    for tile in range(task_start, task_stop):
        for lane in range(LANES):
            draw_rows(
                sampler, (sampler.first_tile + tile) * LANES + lane, row_indices[lane], is_selected
            )
        for dataset in range(values.shape[1]):
            for start in range(0, sampler.size, GATHER_ROWS):
                length = len(row_indices[0, start : start + GATHER_ROWS])
                for variable in range(len(values)):
                    series = values[variable, dataset]
                    out = gathered[variable]
                    for lane in range(LANES):
                        lane_rows = row_indices[lane, start:]
                        for index in range(length):
                            out[index, lane] = series[np.uint64(lane_rows[index])]
                    center = standardization[0, variable, dataset]
                    inverse_scale = 1 / standardization[1, variable, dataset]
                    for index in range(length):
                        store_vector(out, index, (load_lanes(out, index) - center) * inverse_scale)
                for term in range(len(factors)):
                    left = factors[term, 0]
                    right = factors[term, 1]
                    total = load_lanes(sums, (term, dataset, tile * LANES))
                    for index in range(length):
                        value = load_lanes(gathered, (left, index))
                        if right < 0:
                            total += value
                        else:
                            total = multiply_add(value, load_lanes(gathered, (right, index)), total)
                    store_vector(sums, (term, dataset, tile * LANES), total)
