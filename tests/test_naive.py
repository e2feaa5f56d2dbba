"""The naive implementations that replace a slower library function, against that function."""

import pytest
from numpy.testing import assert_allclose

from tests.support.cases import STATISTICS


@pytest.mark.filterwarnings("ignore")  # scikit-learn warns about absent classes.
@pytest.mark.parametrize("name", [name for name, case in STATISTICS.items() if case.reference])
def test_naive_implementation_matches_the_library(name, rng):
    case = STATISTICS[name]
    data = case.generate_data(rng, 61)
    for row_count in 2, 3, 5, 8, 61:  # Small resamples lack some classes.
        x = rng.choice(data, row_count)
        weights = rng.lognormal(size=row_count)
        assert_allclose(case.evaluate(x), case.reference(x), rtol=1e-12, atol=1e-14)
        assert_allclose(
            case.evaluate_weighted(x, weights), case.reference(x, weights), rtol=1e-12, atol=1e-14
        )
