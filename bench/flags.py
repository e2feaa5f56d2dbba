"""Simulate how often results are flagged: `python -m bench.flags`.

It runs 1,000 trials of each irregular case, where a flag is expected, and then 4,000 trials of
each regular case, where a flag is a false positive.
"""

from collections import Counter
from functools import partial

from bench.cases.coverage import IRREGULAR_CASES, REGULAR_CASES
from bench.common import build_simulation_parser, parse_settings, print_table

CASES = IRREGULAR_CASES + REGULAR_CASES


def simulate_case(settings, case_index):
    """Return the table row of `CASES[case_index]`: the % of trials with any flag and with each."""
    case = CASES[case_index]
    trial_count = settings.limit_size(1000 if case in IRREGULAR_CASES else 4000, 3)
    trial_flags = [
        list(case.compute_result(inputs, seed).flags)
        for seed, inputs in enumerate(case.generate_inputs(trial_count))
    ]
    flag_counts = Counter(flag for flags in trial_flags for flag in flags)
    return [
        case.name,
        f"{100 * sum(map(bool, trial_flags)) / trial_count:.1f}",
        ", ".join(
            f"{flag} {100 * count / trial_count:.1f}" for flag, count in flag_counts.most_common()
        ),
    ]


def main():
    settings = parse_settings(build_simulation_parser(__doc__))
    rows = settings.map_in_processes(
        partial(simulate_case, settings), settings.select_indices(CASES)
    )
    print_table(["case", "flagged, %", "by flag, %"], rows)


if __name__ == "__main__":
    main()
