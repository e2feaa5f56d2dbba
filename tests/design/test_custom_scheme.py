"""A scheme that only draws row indices works with every statistic."""

from dataclasses import dataclass

import numpy as np
import pytest

import fastroot as fr
from fastroot.core.options import Request, validate_options
from fastroot.design.sampling_design import get_iid_design
from fastroot.design.schemes import Scheme, SchemeTags
from fastroot.execution.engine import execute_tasks
from fastroot.execution.tasks import ArrayInputs, build_array_tasks
from fastroot.inputs.validation import InputValidator
from fastroot.statistics.lookup import resolve_statistics
from tests.support.cases import STATISTICS, generate_data

ROW_COUNT = 60


@dataclass
class MovingBlocks(Scheme):
    block_length: int
    tags = SchemeTags(exchangeable=False, draws_blocks=True)

    def draw_indices(self, design, generator):
        block_count = design.row_count // self.block_length + 1
        starts = generator.integers(design.row_count - self.block_length + 1, size=block_count)
        return (starts[:, None] + np.arange(self.block_length)).ravel()[: design.row_count]


class NumpyBootstrap(Scheme):
    tags = SchemeTags()

    def draw_indices(self, design, generator):
        return generator.integers(design.row_count, size=design.row_count)


# Add a scheme that implements `draw_indices` as one row.
INDEX_SCHEMES = {
    "moving blocks": MovingBlocks(4),
    "rows": NumpyBootstrap(),
}


def execute_with_scheme(data, statistic, scheme, method, n_resamples):
    inputs = ArrayInputs(resolve_statistics(statistic), InputValidator({"data": data}))
    [task] = build_array_tasks(inputs, omit_missing=False)
    task.sources[0].scheme = scheme
    options = validate_options(method, 0.95, "two-sided", n_resamples, True, 0, 1, False, "raise")
    return execute_tasks([task], options)[0]


@pytest.mark.parametrize("name", STATISTICS)
@pytest.mark.parametrize("scheme_name", INDEX_SCHEMES)
def test_replicates_are_the_statistic_of_the_drawn_rows(scheme_name, name, rng):
    scheme = INDEX_SCHEMES[scheme_name]
    data = generate_data(name, rng, ROW_COUNT)
    [retained] = execute_with_scheme(data, name, scheme, "percentile", 5).bounds
    stacks = scheme.iter_index_stacks(get_iid_design(ROW_COUNT), Request(0, 5), range(1, 6))
    expected = [np.ravel(STATISTICS[name].evaluate(data[rows])) for x in stacks for rows in x]
    np.testing.assert_allclose(retained.distribution.replicates.T, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("statistic", ["mean", "median", "trimmed_mean(0.1)", lambda x: x.std()])
def test_default_interval_matches_the_kernels(statistic, rng):
    x = rng.normal(size=200)
    table = execute_with_scheme(x, statistic, NumpyBootstrap(), "auto", 1999)
    expected = fr.bootstrap(x, statistic, rng=0)
    for name in "low", "high":
        error = table.get_column(name)[0] - getattr(expected, name)
        assert abs(error) < 0.4 * expected.standard_error


def test_scheme_without_tags_is_rejected():
    with pytest.raises(TypeError, match="must set its own tags"):
        type("Untagged", (Scheme,), {"draw_indices": NumpyBootstrap.draw_indices})
