"""The sampling units of each case, and of the suite's geometric mean."""

from typing import NamedTuple

import numpy as np

from fastroot.benchmarks.files import Suite, compute_unit_medians, concatenate_rounds
from fastroot.benchmarks.formats import Measurement
from fastroot.core.arrays import Floats

SUITE_NAME = "geometric mean"
# From the outermost level to the innermost.
_UNITS = "file", "process", "round"
# A process may have 100,000 rounds, and consecutive ones are correlated.
_MAX_BATCH_COUNT = 20


class CaseSamples(NamedTuple):
    """The data of one row of a comparison.

    Attributes:
        name: The name of the case.
        unit: The sampling unit: "file", "process", or "round" if an arm has a single process.
        arms: For the candidate and then the baseline, the logarithm of each unit's median time. An
            arm without the case is empty.
    """

    name: str
    unit: str
    arms: list[Floats]

    @property
    def min_unit_count(self) -> int:
        return min(map(len, self.arms))


def build_samples(candidate: Suite, baseline: Suite) -> list[CaseSamples]:
    """Return the samples of every case, and last those of the cases' geometric mean."""
    cases = [
        _build_case_samples(name, [candidate.get(name, []), baseline.get(name, [])])
        for name in candidate | baseline
    ]
    common_cases = [case for case in cases if case.min_unit_count]
    if not common_cases:
        raise ValueError(
            f"no case is on both sides: the candidate has {list(candidate)[:3]}, and the baseline "
            f"has {list(baseline)[:3]}. Give each case the same name on both."
        )
    unit = max((case.unit for case in common_cases), key=_UNITS.index)
    arms = [_average_cases([case.arms[index] for case in common_cases]) for index in range(2)]
    return [*cases, CaseSamples(SUITE_NAME, unit, arms)]


def _build_case_samples(name: str, arms: list[list[Measurement]]) -> CaseSamples:
    """Select the outermost level with two units in each of the `arms` that have the case."""
    for unit in _UNITS[:-1]:
        medians = [compute_unit_medians(arm, unit) for arm in arms]
        if all(len(values) != 1 for values in medians):
            break
    else:
        unit = "round"
        medians = [
            _compute_batch_medians(arm) if len(values) == 1 else values
            for arm, values in zip(arms, medians, strict=True)
        ]
    if not all(values.all() for values in medians):
        raise ValueError(
            f"case {name!r} has a median time of 0, so its relative change is undefined. "
            "Time more work in each round."
        )
    return CaseSamples(name, unit, list(map(np.log, medians)))


def _compute_batch_medians(measurements: list[Measurement]) -> Floats:
    """Return the medians of up to `_MAX_BATCH_COUNT` batches of consecutive rounds."""
    seconds = concatenate_rounds(measurements)
    batches = np.array_split(seconds, min(len(seconds), _MAX_BATCH_COUNT))
    return np.array(list(map(np.median, batches)))


def _average_cases(samples: list[Floats]) -> Floats:
    """Return pseudo-values whose mean is the unweighted mean of the means of `samples`.

    For samples of one size, value j is the mean of their j-th units, so noise that the cases of one
    file share is not averaged away. A longer sample is summed in as many consecutive batches as
    the shortest has units.
    """
    batch_count = min(map(len, samples))
    pseudo_values = np.zeros(batch_count)
    for sample in samples:
        batch_indices = np.arange(len(sample)) * batch_count // len(sample)
        deviation_sums = np.bincount(batch_indices, sample - sample.mean())
        pseudo_values += sample.mean() + deviation_sums * batch_count / len(sample)
    return pseudo_values / len(samples)
