"""`ExecutionPlan`: the decisions about a task that do not depend on the values of its data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastroot.core.options import Options, Request, Sharing
from fastroot.design.samples import Sample
from fastroot.inference.bounds import REPLICATE_ONLY_BOUNDS
from fastroot.inference.inputs import InferenceInputs
from fastroot.inference.interval_table import IntervalTable
from fastroot.inference.intervals import compute_intervals
from fastroot.reducers.base import Reducer
from fastroot.reducers.dispatch import create_reducer, get_reducer_class
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.families import Statistic


class Estimand(NamedTuple):
    """What is estimated: a statistic, or a contrast of its values in two arms.

    Attributes:
        statistic: The statistic of one sample or arm.
        contrast: None for one sample.
        is_paired: Whether one sample holds the variables of both arms, the treatment's first.
    """

    statistic: Statistic
    contrast: Contrast | None = None
    is_paired: bool = False

    def create_reducers(self, sample: Sample) -> list[Reducer]:
        """Return a reducer of the statistic for each arm of `sample`."""
        arms = sample.split_arms() if self.is_paired else [sample]
        return [create_reducer(self.statistic, arm) for arm in arms]


class Procedure(NamedTuple):
    """What is computed from each chunk. The default is the bootstrap interval.

    Attributes:
        compute_table: Returns the chunk's table.
        has_separate_draws: Whether `compute_table` resamples, and so needs only the estimates.
        is_per_dataset: Whether every chunk must be a single dataset.
    """

    compute_table: Callable[[InferenceInputs, Options], IntervalTable] = compute_intervals
    has_separate_draws: bool = False
    is_per_dataset: bool = False


BOOTSTRAP = Procedure()


class ExecutionPlan(NamedTuple):
    """How the chunks of one task are resampled.

    Attributes:
        options: The options of the call.
        procedure: What is computed from each chunk.
        reducer_class: The reducer of the task's statistic.
        request: The seed, the number of resamples, and which datasets share their resamples.
        lists_rows: Whether a reducer that shares these resamples needs their row indices.
        can_merge_ties: Whether equal rows may become counts, which changes the draws.
    """

    options: Options
    procedure: Procedure
    reducer_class: type[Reducer]
    request: Request
    lists_rows: bool
    can_merge_ties: bool


def build_plans(
    statistics: Sequence[Statistic], options: Options, procedure: Procedure, is_joint: bool
) -> list[ExecutionPlan]:
    """Return a plan for each of `statistics`. If `is_joint`, all use the same resamples."""
    reducer_classes = [get_reducer_class(type(statistic)) for statistic in statistics]
    sharing: Sharing = "none"
    any_lists_rows = False
    can_merge_ties = not procedure.has_separate_draws
    if is_joint:
        lists_rows = [reducer_class.needs_row_indices for reducer_class in reducer_classes]
        sharing = "problems" if len(statistics) == 1 or all(lists_rows) else "statistics"
        any_lists_rows = any(lists_rows)
        # Only class metrics merge the same rows, namely the cells of the confusion matrix.
        can_merge_ties &= all(statistic.tags.categorical for statistic in statistics)
    n_resamples = 0 if procedure.has_separate_draws else options.n_resamples
    needs_errors = options.method == "studentized"
    expects_jackknife = n_resamples > 0 and options.method not in REPLICATE_ONLY_BOUNDS
    request = Request(options.seed, n_resamples, needs_errors, sharing, "", expects_jackknife)
    return [
        ExecutionPlan(
            options,
            procedure,
            reducer_class,
            request,
            reducer_class.needs_row_indices or any_lists_rows,
            reducer_class.merges_ties and can_merge_ties,
        )
        for reducer_class in reducer_classes
    ]
