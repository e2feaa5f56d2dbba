"""The command's steps: validate the flags, load the files, compute the table and write it."""

import warnings
from functools import partial
from io import BytesIO

lazy from matplotlib.figure import Figure

from fastroot.benchmarks import comparison
from fastroot.cli import gate, output
from fastroot.cli.arguments import Arguments
from fastroot.cli.benchmark_output import format_comparison
from fastroot.cli.messages import print_message, replace_options_with_flags
from fastroot.core.options import Options, validate_options
from fastroot.inputs.validation import validate_method
from fastroot.results.display import Row, format_confidence_level, format_value, to_rows
from fastroot.statistics.families import Statistic
from fastroot.statistics.lookup import resolve_statistic
lazy from fastroot.api.tables import table
lazy from fastroot.cli.loader import load_files
lazy from fastroot.results.figures import plot_rows

# The flags that are passed to `table` unchanged.
_TABLE_OPTIONS = (
    "by",
    "compare",
    "control",
    "contrast",
    "covariates",
    "nan_policy",
    "counts",
    "weights",
    "strata",
    "clusters",
    "block_length",
    "method",
    "confidence_level",
    "alternative",
    "adjust",
    "n_resamples",
    "workers",
    "progress",
    "warn",
)


def run_command(arguments: Arguments) -> int:
    """Compute and write the table that `arguments` describes, and return the exit status."""
    # Validate everything that does not depend on the data before reading it.
    options = validate_options(
        arguments.method,
        arguments.confidence_level,
        arguments.alternative,
        arguments.n_resamples,
        False,  # keep_replicates
        arguments.seed,
        arguments.workers,
        arguments.progress,
        arguments.nan_policy,
        arguments.adjust,
    )
    statistics = [
        _resolve_statistic(name, options.method) for name in arguments.statistics or ["mean"]
    ]
    output.check_output_paths(
        [arguments.output, arguments.plot], arguments.files + arguments.baseline
    )
    text_format = arguments.format or output.infer_text_format(arguments.output)
    image_format = None if arguments.plot is None else output.infer_image_format(arguments.plot)

    # Warnings are deferred, so that a failed run prints only its error.
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        if arguments.baseline:
            results = _compare_benchmarks(arguments, options)
        else:
            results = _compute_table(arguments, statistics, options.seed)
        rows = results.rows
        status, messages = gate.evaluate_gate(results, arguments)
        if arguments.baseline and text_format in ("table", "markdown"):
            content = format_comparison(rows, text_format, arguments).encode()
        else:
            content = output.format_rows(rows, text_format).encode()
        files = {} if arguments.output is None else {arguments.output: content}
        if image_format:
            files[arguments.plot] = _render_plot(rows, arguments, image_format)
    output.write_files_atomically(files)
    if arguments.output is None:
        output.write_stdout(content)
    warning_lines = (line for warning in caught for line in str(warning.message).split("\n"))
    for line in dict.fromkeys(warning_lines):
        print_message("warning: " + replace_options_with_flags(line))
    if not arguments.baseline or {row["method"] for row in rows} - {"welch", ""}:
        print_message(f"seed {options.seed}")
    for message in messages:
        print_message(message)
    return status


def _compute_table(arguments: Arguments, statistics: list[Statistic], seed: int) -> gate.Results:
    """Load the files, and apply `table` to them."""
    is_categorical = any(statistic.tags.categorical for statistic in statistics)
    frame, columns, has_single_process = load_files(arguments, is_categorical)
    keywords = {name: getattr(arguments, name) for name in _TABLE_OPTIONS}
    compute_table = partial(table, frame, columns, statistics, rng=seed, **keywords)
    result = compute_table()
    keys = result.column_names[: result.column_names.index("column")]
    rows = output.sort_rows(result.to_pylist(), keys)
    if has_single_process:
        for row in rows:
            row["flags"] = comparison.add_single_process_flag(row["flags"])
        if arguments.warn:
            warnings.warn("single_process: " + comparison.SINGLE_PROCESS_MESSAGE, stacklevel=1)

    def compute_rows(confidence_level: float) -> list[Row]:
        """Recompute `rows` at `confidence_level`, from the same resamples."""
        recomputed = compute_table(
            confidence_level=confidence_level,
            adjust=None,
            n_resamples=rows[0]["n_resamples"],
            warn=False,
        )
        return output.sort_rows(recomputed.to_pylist(), keys)

    names = [gate.format_row_name(row, keys) for row in rows]
    lacks_arm = gate.find_incomplete_comparisons(rows, keys, frame, arguments)
    return gate.Results(rows, names, lacks_arm, compute_rows)


def _compare_benchmarks(arguments: Arguments, options: Options) -> gate.Results:
    """Read the files, and compute the table of `compare_benchmarks`."""
    cases = comparison.read_samples(arguments.files, arguments.baseline, arguments.encoding)

    def compute_rows(confidence_level: float, warn: bool = False) -> list[Row]:
        level_options = options._replace(confidence_level=confidence_level)
        columns = comparison.compare_samples(cases, level_options, "pyarrow", warn)
        return to_rows({name: values.tolist() for name, values in columns.items()})

    rows = compute_rows(options.confidence_level, arguments.warn)
    names = [format_value(case.name) for case in cases]
    return gate.Results(rows, names, [not case.min_unit_count for case in cases], compute_rows)


def _resolve_statistic(name: str, method: str) -> Statistic:
    """Look up the statistic `name`, and check that the interval `method` applies to it."""
    statistic = resolve_statistic(name)
    # The library would suggest `subsample`, which the command line does not offer.
    if statistic.tags.extreme and method == "auto":
        quantile = "p5" if statistic.name == "min" else "p95"
        raise ValueError(
            f"the bootstrap is inconsistent for the {statistic.name}. "
            f"Pass -s {quantile} or -s median."
        )
    validate_method(statistic, method)
    return statistic


def _render_plot(rows: list[Row], arguments: Arguments, image_format: str) -> bytes:
    """Return the forest plots of `rows` as the contents of an image file."""
    caption = format_confidence_level(arguments.confidence_level) + "s"
    if arguments.compare is not None:
        caption = f"against {arguments.control}, {caption}"
    if arguments.baseline:
        caption = f"against the baseline, {caption}"
        rows = [row | {"column": "", "statistic": "change in time"} for row in rows]
    if arguments.adjust:
        caption += f" ({arguments.adjust})"
    image = BytesIO()
    plot_rows(rows, Figure, caption).savefig(image, format=image_format, dpi=110)
    return image.getvalue()
