"""Simulate the coverage and power of 95% intervals in the named cases: `python -m bench.coverage`.

Each row gives, in % and for method="auto", the coverage, the power, the misses that have a flag,
and the intervals with an open end. The percentile interval comes from the same replicates, and
"width" is the ratio of the median widths. A target is met within two standard errors. The keywords
"power:" and "narrow:" select the cases in which an interval tends to be too wide or too narrow.
"""

import inspect
import itertools
import math
from functools import partial

import numpy as np

import fastroot as fr
from bench.cases import calibration, coverage
from bench.common import build_simulation_parser, compute_margin, parse_settings, print_table
from bench.data import Inputs

CASES = coverage.CASES + calibration.POWER_CASES + calibration.NARROW_CASES
BATCH_SIZE = 100


def is_subsampled(case):
    return getattr(case.entry_point, "func", case.entry_point) is fr.subsample


def is_batchable(case):
    """Return whether a batched call gives each trial the interval of a separate call."""
    if case.entry_point is coverage.AUTO_BLOCKS:  # a batch would share one block length
        return False
    return isinstance(case.statistic, str) or "axis" in inspect.signature(case.statistic).parameters


def get_design_key(inputs):
    """Return a key that is equal for the trials that have the same design arguments."""
    return [np.asarray(value).tobytes() for value in inputs.options.values()]


def stack_trials(case, trials):
    """Return one `Inputs` whose samples have the shape (trials, rows[, variables]).

    The variables of a function remain a tuple of arrays.
    """
    samples = []
    for arm in zip(*(inputs.samples for inputs in trials), strict=True):
        if isinstance(arm[0], tuple):
            variables = tuple(map(np.stack, zip(*arm, strict=True)))
            samples.append(np.dstack(variables) if isinstance(case.statistic, str) else variables)
        else:
            samples.append(np.stack(arm))
    return Inputs(*samples, axis=1, **trials[0].options)


def measure_trials(case, trials, seed):
    """Return an array (5, trials): auto's bounds, percentile's bounds, and whether it is flagged.

    A trial whose estimate is undefined has no interval, and is omitted.
    """
    try:
        inputs = trials[0] if len(trials) == 1 else stack_trials(case, trials)
        result = case.compute_result(inputs, seed)
    except ValueError:
        if len(trials) == 1:
            return np.empty((5, 0))
        parts = itertools.batched(trials, math.ceil(len(trials) / 10), strict=False)
        return np.hstack([measure_trials(case, part, seed) for part in parts])
    is_flagged = np.any([np.zeros_like(result.low), *result.flags.values()], axis=0)
    # An infinite bound is a miss, except for a thin tail or a denominator near zero.
    may_be_infinite = (np.strings.find(result.method, "rare-events") >= 0) | case.allows_open_end
    may_be_infinite |= result.flags.get("weak_denominator", False)
    is_usable = may_be_infinite | np.isfinite(result.high - result.low)
    auto_bounds = np.where(is_usable, result.confidence_interval, np.nan)
    outcomes = np.array([*auto_bounds, *result.interval(method="percentile"), is_flagged])
    return (outcomes if case.output_index is None else outcomes[:, case.output_index]).reshape(
        5, -1
    )


def simulate_trials(case, trial_count):
    """Return the outcomes of `measure_trials` for `trial_count` trials, batched if possible."""
    batches = (
        batch
        for _, trials in itertools.groupby(case.generate_inputs(trial_count), get_design_key)
        for batch in itertools.batched(
            trials, BATCH_SIZE if is_batchable(case) else 1, strict=False
        )
    )
    return np.hstack([measure_trials(case, batch, seed) for seed, batch in enumerate(batches)])


def compute_percent(indicators):
    return 100 * indicators.sum() / max(len(indicators), 1)


def is_target_met(indicators, target):
    """Return whether the % of true `indicators` is at most two standard errors under `target`."""
    percent = compute_percent(indicators)
    return not len(indicators) or percent + compute_margin(percent, len(indicators)) >= target


def simulate_case(trial_count, case_index):
    """Return the table row of `CASES[case_index]`."""
    case = CASES[case_index]
    with np.errstate(all="ignore"):
        low, high, plain_low, plain_high, is_flagged = simulate_trials(case, trial_count)
        width_ratio = np.nanmedian(high - low) / np.nanmedian(plain_high - plain_low)
    is_covered = (low <= case.true_value) & (case.true_value <= high)
    plain_covers = (plain_low <= case.true_value) & (case.true_value <= plain_high)
    is_rejected = (case.null_value < low) | (high < case.null_value)
    criteria = {
        "coverage": (is_covered, case.target_coverage),
        "power": (is_rejected, case.target_power),
        "flags": (is_flagged[~is_covered], case.target_flagged_misses),
    }
    criteria = {name: pair for name, pair in criteria.items() if pair[1] is not None}
    missed = [name for name, pair in criteria.items() if not is_target_met(*pair)]
    return [
        case.name,
        f"{compute_percent(is_covered):.1f}",
        "" if case.target_power is None else f"{compute_percent(is_rejected):.1f}",
        "" if is_subsampled(case) else f"{compute_percent(plain_covers):.1f}",
        "" if is_subsampled(case) else f"{width_ratio:.2f}",
        f"{compute_percent(is_flagged[~is_covered]):.0f}",
        f"{compute_percent(np.isinf(high - low)):.0f}",
        ", ".join(f"{name} {target}" for name, (_, target) in criteria.items()),
        f"missed {', '.join(missed)}" if missed else "met" * bool(criteria),
    ]


def main():
    parser = build_simulation_parser(__doc__)
    parser.add_argument("--trials", type=int, default=4000, help="trials for each case")
    settings = parse_settings(parser)
    simulate = partial(simulate_case, settings.limit_size(settings.trials, 3))
    rows = settings.map_in_processes(simulate, settings.select_indices(CASES))
    header = ["case", "auto", "power", "percentile", "width", "misses flagged", "open"]
    print_table([*header, "target", "verdict"], rows)


if __name__ == "__main__":
    main()
