"""The targets of method="auto" on the coverage grid, each with a figure and a verdict."""

import numpy as np

from bench.cases.grid import CASES, PARTS
from bench.common import print_table
from bench.populations import draw_spiked

MIN_REFERENCE_COVERAGE = 94
MAX_WIDTH_RATIO = 1.15
WIDEST_CELL_COUNT = 20


def find_reference_method(result):
    """Return the narrowest plain method that covers `MIN_REFERENCE_COVERAGE`, or None."""
    widths = {
        method: width
        for method, width in result.median_width.items()
        if method != "auto" and result.coverage[method] >= MIN_REFERENCE_COVERAGE and width > 0
    }
    return min(widths, key=widths.get, default=None)


def compare_with_reference(results):
    """Return (width ratio, method, result) for each result that has a reference method."""
    return [
        (result.median_width["auto"] / result.median_width[method], method, result)
        for result in results
        if (method := find_reference_method(result))
    ]


def print_widest_cells(results):
    """Print the cells whose width ratio exceeds `MAX_WIDTH_RATIO` the most."""
    comparisons = sorted(compare_with_reference(results), key=lambda row: -row[0])
    rows = [
        [
            result.name,
            method,
            f"{ratio:.2f}",
            f"{result.coverage['auto']:.1f}; {result.coverage[method]:.1f}",
            f"{result.power['auto']:.0f}; {result.power[method]:.0f}",
        ]
        for ratio, method, result in comparisons[:WIDEST_CELL_COUNT]
        if ratio > MAX_WIDTH_RATIO
    ]
    print_table(["cell", "reference", "width", "coverage of auto; reference", "power"], rows)


def check_coverage(part, results):
    coverages = np.array([result.coverage["auto"] for result in results])
    median = np.median(coverages)
    yield "median coverage from 94.8 to 95.8", f"{median:.2f}", 94.8 <= median <= 95.8
    low_count = (coverages < 90).sum()
    is_met = low_count / len(results) <= 25 / 960 if part == "released" else None
    yield "at most 25 in 960 cells under 90", f"{low_count} of {len(results)}", is_met


def check_width(results):
    comparisons = compare_with_reference(results)
    if not comparisons:
        return
    ratios = np.array([ratio for ratio, *_ in comparisons])
    fraction = np.mean(ratios <= MAX_WIDTH_RATIO)
    figure = f"{fraction:.0%} of {len(ratios)}; median {np.median(ratios):.2f}"
    yield (
        f"width at most {MAX_WIDTH_RATIO} of the reference's in 90% of cells",
        figure,
        fraction >= 0.9,
    )
    losses = [result.power[method] - result.power["auto"] for _, method, result in comparisons]
    yield "power below the reference's", f"mean {np.mean(losses):.1f} points", None


def check_violations(results, violations):
    """Check the criteria of `bench.grid.find_violations`. Both dicts are keyed by cell index."""
    null_results = [result for index, result in results.items() if CASES[index].is_null]
    criteria = [set(violations.get(index, ())) for index in results]
    null_criteria = {"A/A at 5%", "A/A at 1%"}
    if null_results:
        count = sum(bool(names & null_criteria) for names in criteria)
        worst_5 = max(100 - result.coverage["auto"] for result in null_results)
        worst_1 = max(result.miss_rate_99 for result in null_results)
        figure = f"{count} of {len(null_results)}; worst {worst_5:.1f} and {worst_1:.1f}"
        yield "no A/A cell rejects over 6% at 5%, or 1.5% at 1%", figure, count == 0
    count = sum(bool(names - null_criteria) for names in criteria)
    yield "no cell violates another criterion", f"{count} of {len(results)}", count == 0


def check_flags(results):
    """Check the flag rates of one-sample cells with 100 rows or more. The key is the cell index."""
    pairs = [(CASES[index], result) for index, result in results.items()]
    pairs = [(cell, result) for cell, result in pairs if cell.is_one_sample and cell.size >= 100]
    normal_rates = [
        result.flag_rate
        for cell, result in pairs
        if cell.marginal == "normal" and cell.design == "independent rows"
    ]
    eigengap_rates = [
        result.eigengap_rate for cell, result in pairs if cell.statistic.model is draw_spiked
    ]
    for target, rates, max_rate in [
        ("under 1% of normal samples of 100 or more flagged", normal_rates, 1),
        ("small_eigengap in under 10% of samples of 100 or more with a gap", eigengap_rates, 10),
    ]:
        if rates:
            figure = f"{np.mean(rates):.1f} in {len(rates)} cells; worst {max(rates):.1f}"
            yield target, figure, np.mean(rates) < max_rate


def print_targets(results, violations):
    """Print each target's figure and verdict in each part. Both dicts are keyed by cell index."""
    verdicts = {True: "met", False: "missed", None: ""}
    rows = []
    for part in PARTS:
        part_results = {key: value for key, value in results.items() if CASES[key].part == part}
        if part_results:
            checks = [
                *check_coverage(part, part_results.values()),
                *check_width(part_results.values()),
                *check_violations(part_results, violations),
                *check_flags(part_results),
            ]
            rows += [[part, target, figure, verdicts[is_met]] for target, figure, is_met in checks]
    print_table(["part", "target", "figure", "verdict"], rows)
