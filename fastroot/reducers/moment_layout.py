"""The order of the features whose sums give means, covariances and standard errors.

A feature is a per-unit product of standardized variables and weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from fastroot.core.arrays import Integers
from fastroot.statistics.families import Term
from fastroot_kernels.reductions.moments import NO_FACTOR, WEIGHT_FACTOR


@dataclass(slots=True)
class MomentLayout:
    """The features of a table of sums: each arm's sizes and terms, then products of those.

    Attributes:
        term_indices: The index of each mean and covariance among one arm's terms.
        covariances: (covariances, 2) pairs of variable indices.
        size_count: 1 for the total weight, or 2 if the sum of squared weights follows it.
        factors: (features of one arm, 3) the variables and weights that each feature multiplies.
        size_indices: (features of all arms,) the feature that holds each feature's size.
        products: (products, 2) the pairs of features whose products only standard errors need.
        pairs: (pairs, 3) each pair of features, and the feature that holds their product.
        feature_count: The features of all arms, and the products.
    """

    term_indices: dict[Term, int]
    covariances: Integers
    size_count: int
    factors: Integers
    size_indices: Integers
    products: Integers
    pairs: Integers
    feature_count: int


@lru_cache(maxsize=256)
def build_moment_layout(
    variable_count: int,
    covariances: tuple[Term, ...],
    arm_count: int,
    weight_degree: int,
    needs_standard_errors: bool,
    is_grouped: bool,
) -> MomentLayout:
    """Order the features for the means of all variables and for `covariances`.

    Args:
        variable_count: The number of variables of one arm.
        covariances: Pairs of variable indices.
        arm_count: 1, or 2 for paired arms.
        weight_degree: 0 without weights, 1 with them, and 2 if their squares are summed too.
        needs_standard_errors: Whether to include the product of each pair of features.
        is_grouped: Whether units are clusters or blocks. Their products are products of sums over
            rows, so none equals another feature.
    """
    terms = [*((index,) for index in range(variable_count)), *covariances]
    weight = (WEIGHT_FACTOR,) if weight_degree else ()
    sizes = [weight, weight + weight] if weight_degree == 2 else [weight]
    factors = sizes + [weight + term for term in terms]

    # A monomial is a sorted list of (arm, factor) symbols. Equal monomials share one feature.
    monomials: list[tuple[tuple[int, int], ...]] = []
    size_indices = []
    for arm in range(arm_count):
        for index, feature in enumerate(factors):
            size_indices.append(arm * len(factors) + (index if index < len(sizes) else 0))
            symbols = [(0 if factor == WEIGHT_FACTOR else arm, factor) for factor in feature]
            monomials.append(((arm, index),) if is_grouped else tuple(sorted(symbols)))

    products: list[Term] = []
    pairs = []
    if needs_standard_errors:
        feature_indices = {monomial: monomials.index(monomial) for monomial in monomials}
        for left, right in combinations_with_replacement(range(len(monomials)), 2):
            product = tuple(sorted(monomials[left] + monomials[right]))
            if product not in feature_indices:
                feature_indices[product] = len(monomials) + len(products)
                products.append((left, right))
            pairs.append((left, right, feature_indices[product]))
    return MomentLayout(
        {term: index for index, term in enumerate(terms)},
        _pad_terms(covariances, 2),
        len(sizes),
        _pad_terms(factors, 3),
        np.array(size_indices),
        _pad_terms(products, 2),
        _pad_terms(pairs, 3),
        len(monomials) + len(products),
    )


def _pad_terms(terms: Sequence[Term], width: int) -> Integers:
    """Return `terms` as a (terms, width) array, padded with `NO_FACTOR`."""
    padded = [term + (NO_FACTOR,) * (width - len(term)) for term in terms]
    return np.array(padded, np.int64).reshape(-1, width)
