"""`compare_benchmarks`: the relative change of each case, and of the suite."""

import os
import warnings
from typing import Any

import numpy as np

from fastroot.benchmarks import files
from fastroot.benchmarks.files import Backend, Paths
from fastroot.benchmarks.intervals import MISSING_INTERVAL, compute_intervals
from fastroot.benchmarks.samples import CaseSamples, build_samples
from fastroot.core.arrays import Array
from fastroot.core.options import (
    Adjust,
    Alternative,
    Method,
    Options,
    Rng,
    Workers,
    reject_keyword_aliases,
    validate_options,
)
from fastroot.inference.messages import FLAG_CAUSES, BootstrapWarning
from fastroot.results.frames import build_frame

SINGLE_PROCESS_MESSAGE = (
    "a side has a single process, so the interval omits the noise between processes. Run the "
    "benchmarks five times or more for each side, alternating, and save each run to its own file."
)
# The description and the remedy of each flag. Those of `table` name options that do not apply.
_FLAG_MESSAGES = FLAG_CAUSES | {
    "single_process": (SINGLE_PROCESS_MESSAGE,),
    "unusable": ("a side has a single time.", "Record more runs."),
    "small_sample": ("a side has few runs, or few distinct times.", "Record more runs."),
    "heavy_tail": ("one run contributes a large fraction of the variance.", "Record more runs."),
    "serial_dependence": (
        "the times drift between consecutive runs.",
        "Record several files for each side, alternating.",
    ),
}


@reject_keyword_aliases
def compare_benchmarks(
    candidate_paths: Paths,
    baseline_paths: Paths,
    *,
    method: Method = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    adjust: Adjust = "fwer",
    n_resamples: int = 9999,
    rng: Rng = None,
    workers: Workers = None,
    progress: bool | None = None,
    warn: bool = True,
    encoding: str = "utf-8-sig",
    backend: Backend = "pandas",
) -> Any:
    """Compute an interval for the relative change in time of each benchmark, and of the suite.

    The sampling unit of a case is the file if each side has it in two files, or else the process.
    A side's time is the geometric mean of its units' medians.

    Args:
        candidate_paths: The result files of the new code, in a format of `read_benchmarks`.
        baseline_paths: Those of the old code.
        method: As in `table`, for the difference of mean log times. If a case has fewer than 15
            units on a side, "auto" is Welch's t interval for all rows, and nothing is resampled.
        confidence_level: The coverage probability, between 0 and 1.
        alternative: "two-sided"; "less" leaves the lower end at −1, and "greater" the upper open.
        adjust: "fwer" makes all intervals hold together, "fdr" adjusts their p-values, and None
            does neither.
        n_resamples: The number of resamples. `adjust` may raise it.
        rng: A seed, `SeedSequence` or `Generator`.
        workers: The maximum number of threads.
        progress: Whether to show a progress bar. None shows one after two seconds, on a terminal
            or in a notebook.
        warn: Whether flags, and cases on one side only, also emit a `BootstrapWarning`.
        encoding: The text encoding of the files.
        backend: The library of the returned data frame.

    Returns:
        A data frame like that of `table`, with a row for each case and a last row for the geometric
        mean of the cases on both sides. `treatment_estimate` and `control_estimate` are the
        candidate's and the baseline's seconds, and `estimate` is their ratio minus 1. `n` and
        `n_control` count the sampling units that `unit` names. A row with one process on a side
        has the flag `single_process`, and a case on one side only has NaN ends.

    Raises:
        ValueError: An argument or a file is invalid, or no case is on both sides.
    """
    options = validate_options(
        method,
        confidence_level,
        alternative,
        n_resamples,
        False,  # keep_replicates
        rng,
        workers,
        progress,
        "raise",
        adjust,
    )
    library = files.validate_backend(backend)
    cases = read_samples(candidate_paths, baseline_paths, encoding)
    return build_frame(compare_samples(cases, options, library, warn), library).to_native()


def read_samples(candidate_paths: Paths, baseline_paths: Paths, encoding: str) -> list[CaseSamples]:
    """Read the files of both sides, and return the samples of each row of the comparison."""
    arms = [
        files.list_paths("candidate_paths", candidate_paths),
        files.list_paths("baseline_paths", baseline_paths),
    ]
    candidate, baseline = (set(map(os.path.realpath, arm)) for arm in arms)
    if candidate != baseline and (shared := candidate & baseline):
        raise ValueError(f"{min(shared)} is both a candidate and a baseline file")
    return build_samples(*files.group_cases(*(files.read_files(arm, encoding) for arm in arms)))


def compare_samples(
    cases: list[CaseSamples], options: Options, backend: str, warn: bool
) -> dict[str, Array]:
    """Return the columns of `compare_benchmarks`. The last of `cases` is the suite."""
    sizes = np.array([list(map(len, case.arms)) for case in cases])
    is_common = sizes.all(axis=1)
    row_indices = np.flatnonzero(sizes.min(axis=1) > 1)
    # The geometric mean of one case is that case, so it is not a second test.
    tested_indices = row_indices[:1] if is_common.sum() == 2 else row_indices
    intervals = {
        name: np.full(len(cases), value, object if isinstance(value, str) else float)
        for name, value in MISSING_INTERVAL.items()
    }
    if row_indices.size:
        tested_cases = [cases[index] for index in tested_indices]
        for name, values in compute_intervals(tested_cases, options, backend).items():
            intervals[name][row_indices] = values

    units = np.array([case.unit for case in cases])
    flags = intervals["flags"]
    is_single_process = is_common & (units == "round")
    flags[is_single_process] = list(map(add_single_process_flag, flags[is_single_process]))
    means = np.array([[arm.mean() if arm.size else np.nan for arm in case.arms] for case in cases])
    log_ratio = means[:, 0] - means[:, 1]
    if warn:
        _emit_warning(cases, flags[is_common])
    with np.errstate(over="ignore"):
        return {
            "name": np.array([case.name for case in cases], object),
            "column": np.full(len(cases), "seconds"),
            "statistic": np.full(len(cases), "geometric_mean"),
            "contrast": np.full(len(cases), "lift"),
            "unit": units,
            "n": sizes[:, 0],
            "n_control": sizes[:, 1],
            "treatment_estimate": np.exp(means[:, 0]),
            "control_estimate": np.exp(means[:, 1]),
            "estimate": np.expm1(log_ratio),
            **intervals,
            "low": np.expm1(intervals["low"]),
            "high": np.expm1(intervals["high"]),
            "standard_error": intervals["standard_error"] * np.exp(log_ratio),
        }


def add_single_process_flag(flags: str) -> str:
    """Append `single_process` to the comma-separated `flags`."""
    return f"{flags},single_process".removeprefix(",")


def _emit_warning(cases: list[CaseSamples], flags: Array) -> None:
    """Emit one warning that names the `cases` on one side only, and explains each of `flags`."""
    lines = []
    for index, side in enumerate(("baseline", "candidate")):
        if names := [repr(case.name) for case in cases if not case.arms[index].size]:
            lines.append(f"only in the {side}, and not compared: {', '.join(names)}")
    row_flags = [flag for text in flags for flag in text.split(",") if flag]
    for flag in dict.fromkeys(row_flags):
        scope = f"{row_flags.count(flag):,} of {len(flags):,} intervals"
        lines.append(f"{flag} ({scope}): {' '.join(_FLAG_MESSAGES.get(flag, ())[:2])}")
    if lines:
        package_directory = os.path.dirname(os.path.dirname(__file__)) + os.sep
        warnings.warn("\n".join(lines), BootstrapWarning, skip_file_prefixes=(package_directory,))
