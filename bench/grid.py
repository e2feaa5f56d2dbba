"""Simulate the coverage of method="auto" on a generated grid: `python -m bench.grid`.

It prints the cells that violate a criterion, worst first, the widest cells, a summary for each
method, and a verdict on each target. The "held-out" part runs only if --parts names it, which is
for when the rules of "auto" are final.
"""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
lazy from matplotlib.figure import Figure

from bench.cases.grid import CASES, PARTS, REGULAR
from bench.common import (
    build_simulation_parser,
    compute_margin,
    find_covering_indices,
    parse_settings,
    print_table,
)
from bench.grid_simulation import METHODS, simulate_cell
from bench.grid_targets import print_targets, print_widest_cells

BATCH_SIZE = 100
POPULATION_SIZE = 2_000_000
BOOTSTRAP_METHODS = METHODS[:-1]


def get_other_coverages(result):
    """Return the coverage of each method other than "auto"."""
    return {method: value for method, value in result.coverage.items() if method != "auto"}


def find_violations(cell, result):
    """Return the criteria that `result` violates beyond two standard errors, with the excess.

    The excesses are scaled to be comparable with percentage points of coverage.
    """
    margin = partial(compute_margin, trial_count=result.trial_count)
    coverage = result.coverage["auto"]
    others = get_other_coverages(result)
    width = result.median_width
    is_regular = cell.marginal in REGULAR and cell.design == "independent rows"
    excesses = {
        "below another method": min(93.5, max(others.values()) - 2) - margin(93.5) - coverage
    }
    if result.flagged_miss_fraction < 0.8:
        excesses["under 90, unflagged"] = 90 - margin(90) - coverage
    if cell.is_null:
        excesses["A/A at 5%"] = 94 - margin(94) - coverage
        excesses["A/A at 1%"] = result.miss_rate_99 - 1.5 - margin(1.5)
    excesses["inconsistent decisions"] = result.inconsistency_rate
    if result.sparse_tail_rate < 50:
        if is_regular and cell.size == 1000:
            ratio = width["auto"] / width["percentile"]
            excesses["wide at n=1,000"] = 10 * (ratio - 1.05 - 2 * result.width_ratio_error)
        covering_widths = [
            width[method]
            for method in others
            if others[method] >= 95 - margin(95) and width[method] > 0
        ]
        if cell.size >= 30 and covering_widths:
            excesses["twice as wide"] = min(width["auto"] / min(covering_widths) - 2, 9)
    if is_regular and cell.marginal != "uniform" and cell.size >= 100 and cell.is_one_sample:
        excesses["often flagged"] = (result.flag_rate - 1 - margin(1)) / 10
    return {criterion: excess for criterion, excess in excesses.items() if excess > 0}


def print_violations(results, violations):
    """Print a row for each key of `violations`, a cell index, in descending order of excess."""
    rows = []
    for index in sorted(violations, key=lambda index: -max(violations[index].values())):
        result = results[index]
        width = result.median_width
        rows.append(
            [
                result.name,
                CASES[index].part,
                "; ".join(violations[index]),
                f"{result.coverage['auto']:.1f}",
                f"{max(get_other_coverages(result).values()):.1f}",
                f"{width['auto'] / (width['percentile'] or math.nan):.2f}",
                f"{result.flagged_miss_fraction:.0%}",
                f"{result.flag_rate:.1f}%",
            ]
        )
    print_table(
        [
            "cell",
            "part",
            "violations",
            "auto",
            "best other method",
            "width",
            "misses flagged",
            "flagged",
        ],
        rows,
    )


def print_summary(results, violations):
    """Print the distribution of each method's coverage, and its median power, in each part."""
    rows = []
    for part in PARTS:
        for method in BOOTSTRAP_METHODS:
            indices = {
                index
                for index, result in results.items()
                if CASES[index].part == part and method in result.coverage
            }
            if not indices:
                continue
            coverages = np.array([results[index].coverage[method] for index in indices])
            rows.append(
                [
                    part,
                    method,
                    len(indices),
                    f"{np.median(coverages):.1f}",
                    f"{coverages.min():.1f}",
                    (coverages < 93.5).sum(),
                    (coverages < 90).sum(),
                    f"{np.median([results[index].power[method] for index in indices]):.1f}",
                    len(indices & violations.keys()) if method == "auto" else "",
                ]
            )
    print_table(
        [
            "part",
            "method",
            "cells",
            "median",
            "worst",
            "under 93.5",
            "under 90",
            "power",
            "with a violation",
        ],
        rows,
    )


def plot_coverage(results, path):
    """Save each method's sorted coverages over the cells of `results` to `path`."""
    ax = Figure(figsize=(7, 3.6), layout="constrained").add_subplot()
    for method in BOOTSTRAP_METHODS:
        coverages = sorted(
            result.coverage[method] for result in results if method in result.coverage
        )
        percentiles = 100 * (np.arange(len(coverages)) + 0.5) / len(coverages)
        style = {"color": "black", "linewidth": 2.2} if method == "auto" else {}
        ax.plot(percentiles, coverages, label=method, **style)
    ax.axhline(95, color="gray", linewidth=0.8)
    ax.set(xlim=(0, 100), ylim=(70, 100), ylabel="coverage of a 95% interval, %")
    ax.set_xlabel(f"the {len(results)} cells, from each method's worst to its best, %")
    ax.grid(alpha=0.25)
    ax.legend(frameon=False, loc="lower right")
    ax.figure.savefig(path, dpi=110)


def main():
    parser = build_simulation_parser(__doc__)
    parser.add_argument(
        "--trials",
        type=int,
        default=2000,
        help="trials for each cell; half for a series or a derived result",
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:2], help="parts to run")
    parser.add_argument("--every", type=int, default=1, metavar="K", help="run every K-th cell")
    parser.add_argument("--offset", type=int, default=0, help="index of the first cell to run")
    parser.add_argument(
        "--cache",
        help="directory for the true values and the other methods' intervals; "
        "delete it after a change to them or to the block lengths",
    )
    parser.add_argument("--save", help="path of a JSON file with every cell's results")
    parser.add_argument("--chart", help="path of a chart of each method's coverage")
    settings = parse_settings(parser)
    indices = [
        index for index in settings.select_indices(CASES) if CASES[index].part in settings.parts
    ][settings.offset :: settings.every]
    sizes = settings.trials // BATCH_SIZE, BATCH_SIZE, POPULATION_SIZE
    if settings.smoke:
        indices = find_covering_indices(CASES, indices)
        sizes = 1, 10, 10_000
    simulate = partial(simulate_cell, *sizes, settings.cache)
    cell_results = list(settings.map_in_processes(simulate, indices))
    if settings.save:
        Path(settings.save).write_text(json.dumps([result._asdict() for result in cell_results]))
    results = dict(zip(indices, cell_results, strict=True))
    violations = {
        index: excesses
        for index in indices
        if (excesses := find_violations(CASES[index], results[index]))
    }
    print_violations(results, violations)
    print_widest_cells(cell_results)
    print_summary(results, violations)
    print_targets(results, violations)
    if settings.chart:
        plot_coverage(cell_results, settings.chart)


if __name__ == "__main__":
    main()
