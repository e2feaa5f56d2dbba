"""Time fastroot and its peers, and print the speedups: `python -m bench.speed`.

A time is the median over warm calls on all cores. The contenders take turns for three rounds, so
that a change in the machine's speed affects them all, but a peer that takes seconds runs once.
The ratio is the fastest installed peer's time over that of fastroot's
default method, or of BCa where the row says so. The peer computes a percentile interval.
"""

from functools import partial
from itertools import tee

import numpy as np
lazy from matplotlib.figure import Figure

from bench.cases import functions, speed
from bench.common import (
    build_parser,
    format_milliseconds,
    format_ratio,
    parse_settings,
    print_table,
)
from bench.peers import report_missing_packages, select_installed

CASES = speed.CASES + functions.CASES
HEADER = ["work", "fastest peer, ms", "fastroot, ms", "ratio", "target", "verdict", "percentile"]
ROUND_COUNT = 3
ROUND_SECONDS = 0.12
PAUSE_SECONDS = 0.1  # for the threads of the previous library to stop spinning


def measure_case(case, settings):
    """Return the table row of `case`, and its speedup (None if no peer is installed)."""

    dataset = case.generator(settings.limit_size(case.size, 100), np.random.default_rng(0))
    n_resamples = settings.limit_resamples(case.n_resamples)

    call = partial(case.entry_point, dataset, case.statistic, warn=False)
    peers = {label: partial(peer, dataset) for label, peer in select_installed(case.peers).items()}
    calls = [partial(call, method=case.method), partial(call, method="percentile"), *peers.values()]
    samples = [[] for _ in calls]
    for round_index in range(settings.limit_size(ROUND_COUNT, 1)):
        contender_count = 2 if round_index and case.has_slow_peer else len(calls)
        for contender, seconds in zip(calls[:contender_count], samples, strict=False):
            contender = partial(contender, n_resamples=n_resamples)
            seconds += settings.measure_times(contender, ROUND_SECONDS, 1, PAUSE_SECONDS)
    times = list(map(np.median, samples[:2]))
    peer_times = dict(zip(peers, map(np.median, samples[2:]), strict=True))
    time_cell = format_milliseconds(times[0])
    target_cell = format_ratio(case.target_speedup)
    if not peer_times:
        verdict = f"skipped: {', '.join(case.peers)}"
        return [case.name, "", time_cell, "", target_cell, verdict, ""], None
    fastest_peer = min(peer_times, key=peer_times.get)
    speedup, percentile_speedup = peer_times[fastest_peer] / np.array(times)
    row = [
        case.name,
        f"{fastest_peer} {format_milliseconds(peer_times[fastest_peer])}",
        time_cell,
        format_ratio(speedup),
        target_cell,
        "met" if speedup >= case.target_speedup else "missed",
        format_ratio(percentile_speedup),
    ]
    return row, speedup


def plot_speedups(speedups, path):
    """Save a bar chart of `speedups`, a mapping from case name to ratio, to `path`."""
    ratios = np.array(list(speedups.values()))
    ax = Figure(figsize=(8, 1 + 0.24 * len(ratios)), layout="constrained").add_subplot()
    bars = ax.barh(list(speedups), ratios - 1, left=1, color="#1f4e79")
    ax.bar_label(bars, list(map(format_ratio, ratios)), padding=3, fontsize=8)
    ax.set(
        xscale="log",
        xlim=(1, 3 * max(ratios)),
        ylim=(len(ratios) - 0.4, -0.6),
        xlabel="times as fast as the fastest peer, with the default method",
    )
    ax.xaxis.set_major_formatter("{x:,.0f}×")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right"]].set_visible(False)
    ax.figure.savefig(path, dpi=110)


def main():
    parser = build_parser(__doc__, has_keywords=True)
    parser.add_argument("--chart", help="path of a bar chart of the ratios")
    settings = parse_settings(parser)
    report_missing_packages()
    cases = [CASES[index] for index in settings.select_indices(CASES)]
    # The table prints each row as soon as it is measured.
    printed, results = tee(measure_case(case, settings) for case in cases)
    print_table(HEADER, (row for row, _ in printed))
    if settings.chart:
        # A case "against" an approximation or against fastroot itself has no library as its peer.
        speedups = {
            case.name: speedup
            for case, (_, speedup) in zip(cases, results, strict=True)
            if speedup and case.is_plotted and "against" not in case.name
        }
        plot_speedups(speedups, settings.chart)


if __name__ == "__main__":
    main()
