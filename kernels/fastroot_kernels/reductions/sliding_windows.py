"""Rank statistics of sliding windows, from a segment tree over the distinct values.

`leaves` (rows,) is each row's rank among the distinct values, and `out` (rows − size + 1,) receives
one result for each window. `tree` (2 × a power of two, 3) is zero on entry. Node i has the children
2i and 2i + 1, and is always recomputed from them, so that a removed value leaves no rounding error.
"""

import numpy as np

from fastroot_kernels.runtime.compilation import Floats, Integers, compile_helper, compile_kernel


@compile_helper
def _set_leaf(tree: Floats, leaf: int, first_sum: float, second_sum: float) -> None:
    """Set the two sums of the node `leaf`, and update its ancestors.

    A node's third entry sums each first sum times the second sums of higher leaves (ties half).
    """
    node = np.uint64(leaf)
    one = np.uint64(1)
    tree[node, 0] = first_sum
    tree[node, 1] = second_sum
    tree[node, 2] = first_sum * second_sum / 2
    while node > one:
        left = node & ~one
        right = node | one
        node >>= one
        tree[node, 0] = tree[left, 0] + tree[right, 0]
        tree[node, 1] = tree[left, 1] + tree[right, 1]
        tree[node, 2] = tree[left, 2] + tree[right, 2] + tree[left, 0] * tree[right, 1]


@compile_kernel
def compute_sliding_auc(leaves: Integers, labels: Floats, tree: Floats, out: Floats) -> None:
    """Compute the AUC of each window for 0/1 `labels`. Nodes count negatives and positives."""
    size = len(leaves) - len(out) + 1
    for last_row in range(len(leaves)):
        for row, sign in (last_row, 1.0), (last_row - size, -1.0):
            if row >= 0:
                node = len(tree) // 2 + leaves[row]
                positive_change = sign * labels[row]
                _set_leaf(
                    tree,
                    node,
                    tree[node, 0] + sign - positive_change,
                    tree[node, 1] + positive_change,
                )
        if last_row + 1 >= size:
            out[last_row + 1 - size] = tree[1, 2] / (tree[1, 0] * tree[1, 1])


@compile_kernel
def compute_sliding_trimmed_mean(
    leaves: Integers, distinct_values: Floats, trim_count: int, tree: Floats, out: Floats
) -> None:
    """Compute each window's mean without `trim_count` rows per tail. Nodes hold counts and sums."""
    size = len(leaves) - len(out) + 1
    for last_row in range(len(leaves)):
        for row, sign in (last_row, 1.0), (last_row - size, -1.0):
            if row >= 0:
                node = len(tree) // 2 + leaves[row]
                count = tree[node, 0] + sign
                _set_leaf(tree, node, count, count * distinct_values[leaves[row]])
        if last_row + 1 >= size:
            out[last_row + 1 - size] = _sum_untrimmed(tree, distinct_values, trim_count) / (
                size - 2 * trim_count
            )


@compile_helper
def _sum_untrimmed(tree: Floats, distinct_values: Floats, trim_count: int) -> float:
    """Descend to both trimming points, and sum the subtrees between the two paths."""
    low = high = 1
    lower_trim = upper_trim = float(trim_count)
    total = 0.0
    first_leaf = len(tree) // 2
    while low < first_leaf:
        has_diverged = low != high
        low *= 2
        high = 2 * high + 1
        is_low_trimmed = tree[low, 0] <= lower_trim
        is_high_trimmed = tree[high, 0] <= upper_trim
        total += tree[low + 1, 1] if has_diverged & ~is_low_trimmed else 0.0
        total += tree[high - 1, 1] if has_diverged & ~is_high_trimmed else 0.0
        lower_trim -= tree[low, 0] * is_low_trimmed
        upper_trim -= tree[high, 0] * is_high_trimmed
        low += is_low_trimmed
        high -= is_high_trimmed
    if low == high:
        return float((tree[low, 0] - lower_trim - upper_trim) * distinct_values[low - first_leaf])
    low_leaf_sum = (tree[low, 0] - lower_trim) * distinct_values[low - first_leaf]
    return float(
        total + low_leaf_sum + (tree[high, 0] - upper_trim) * distinct_values[high - first_leaf]
    )
