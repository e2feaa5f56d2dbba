"""The test for a row that dominates a sum of squares, with which the flag `heavy_tail` starts."""

import math

from fastroot_kernels.runtime.compilation import Floats, compile_kernel


@compile_kernel
def find_dominant_rows(
    row_counts: Floats, scaled_means: Floats, scaled_square_sums: Floats, fractions: Floats
) -> bool:
    """Return whether the farthest row of some series is beyond what exponential data would give.

    Each array is (variables, datasets), and the first three are fields of `SummaryStatistics`.
    `fractions` gets such a row's fraction of the sum of squares, and otherwise 0.
    """
    is_any_dominant = False
    for variable in range(fractions.shape[0]):
        for dataset in range(fractions.shape[1]):
            row_count = row_counts[variable, dataset]
            # The largest of N standard exponentials exceeds log N + 5 with a probability of e⁻⁵.
            max_plausible = math.log(row_count * len(fractions)) + 5
            max_square = max_plausible * max_plausible
            # The summary is scaled so that the largest deviation from its center is 1.
            deviation = 1 - math.fabs(scaled_means[variable, dataset])
            fraction = deviation * deviation / scaled_square_sums[variable, dataset]
            is_dominant = fraction > max_square / (max_square + row_count)
            fractions[variable, dataset] = fraction if is_dominant else 0.0
            is_any_dominant |= is_dominant
    return is_any_dominant
