"""The command line's flags, help text and argument parser."""

import math
import re
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from typing import NoReturn

from fastroot import __version__

_EPILOG = """examples:
  fastroot times.csv                                  the mean of every numeric column
  fastroot times.csv -c ms -s median,p99 --by endpoint
  fastroot ads.parquet -c clicks,views -s ratio --clusters user
  fastroot exams.csv -s top_eigenvalue --method basic
  fastroot test.csv -c revenue --compare arm --control A --contrast lift
  fastroot before.csv after.csv -c ms --compare file --control before.csv
  fastroot survey.csv -c income --weights w --strata region --clusters village
  fastroot new/*.json --baseline old/*.json --fail-above 5% --format markdown
  cat times.csv | fastroot - --format json -o intervals.json --plot intervals.png

statistics, by input columns:
  one                  mean sum geometric_mean variance std std(ddof=1) median p99 p99.9 iqr
                       trimmed_mean(0.1) winsorized_mean(0.01) cvar(0.95) gini mad skewness kurtosis
  two                  ratio correlation spearman mse rmse mae r2
  labels, predictions  accuracy balanced_accuracy precision recall f1 f1(average=macro) mcc
  labels, scores       auc average_precision log_loss brier
  several              ols logistic poisson top_eigenvalue explained_variance

exit status: 0 on success; 1 if the gate fails; 2 on an error, or if no row has an interval"""
# The arguments that apply with --baseline.
_BASELINE_ARGUMENTS = {
    *("files", "baseline", "single_process", "precompile", "encoding", "contrast", "method"),
    *("confidence_level", "alternative", "adjust", "n_resamples", "seed", "workers", "format"),
    *("output", "plot", "fail_above", "fail_below", "progress", "warn"),
}


class Arguments(Namespace):
    """The parsed command line: an attribute for each flag, and the values derived from them."""

    @property
    def key_columns(self) -> list[str]:
        """The distinct names of the columns that hold groups, arms, strata or clusters."""
        names = *self.by, self.compare, self.strata, self.clusters
        return [name for name in dict.fromkeys(names) if name is not None]

    @property
    def decimal_mark(self) -> str:
        """The value of `--decimal`, or a point if the flag is absent."""
        return self.decimal or "."

    @property
    def limits(self) -> dict[str, float]:
        """The gate's limits by direction, "above" or "below". Empty if there is no gate."""
        limits = {"above": self.fail_above, "below": self.fail_below}
        return {direction: limit for direction, limit in limits.items() if limit is not None}


class Percentage(float):
    """A limit that was written with a percent sign. Its value is the fraction: 0.05 for 5%."""


class _Parser(ArgumentParser):
    """A parser that reports an error in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        hint = "Pass --seed" if " --rng" in message else "See fastroot --help"
        self.exit(2, f"fastroot: error: {message}. {hint}.\n")


def parse_arguments(argv: Sequence[str] | None) -> Arguments:
    """Parse `argv`, or `sys.argv[1:]` if it is None. Exit with status 2 if it is invalid."""
    parser = _build_parser()
    arguments = parser.parse_intermixed_args(argv, Arguments())
    if not arguments.files and not arguments.precompile:
        hint = ", before --baseline" if arguments.baseline else ""
        parser.error("at least one FILE is required" + hint)
    if arguments.baseline:
        _apply_baseline_defaults(parser, arguments)
    arguments.contrast = arguments.contrast or "difference"
    if arguments.adjust == "none":
        arguments.adjust = None
    for direction, alternative in ("above", "less"), ("below", "greater"):
        if direction in arguments.limits and arguments.alternative == alternative:
            parser.error(
                f"--fail-{direction} could never fail, "
                f"since --alternative {alternative} makes the tested endpoint infinite"
            )
    return arguments


def _apply_baseline_defaults(parser: ArgumentParser, arguments: Arguments) -> None:
    """Reject the flags that do not apply with --baseline, and set its contrast and adjustment."""
    for action in parser._actions:
        value = getattr(arguments, action.dest, action.default)
        if action.dest not in _BASELINE_ARGUMENTS and value != action.default:
            parser.error(f"{action.option_strings[-1]} does not apply with --baseline")
    if arguments.contrast not in (None, "lift"):
        parser.error("--baseline reports the relative change, so --contrast must be lift")
    arguments.contrast = "lift"
    arguments.adjust = arguments.adjust or "fwer"


def _parse_line_count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a nonnegative integer")
    return int(text)


def _parse_block_length(text: str) -> str | float:
    """Convert `text` to a number if it is one. The library validates other text, such as auto."""
    try:
        return float(text)
    except ValueError:
        return text


def _parse_limit(text: str) -> float:
    """Convert `text` to a finite number, or to a `Percentage` if it ends in a percent sign."""
    try:
        limit = float(text.removesuffix("%"))
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        raise ArgumentTypeError(f"{text!r} is not a number or a percentage")
    return Percentage(limit / 100) if text.endswith("%") else limit


def _build_parser() -> ArgumentParser:
    """Declare every flag, in the order of the help text."""
    parser = _Parser(
        prog="fastroot",
        usage="fastroot FILE... [-c COLUMN]... [-s STATISTIC]... [--by COLUMN]... [options]",
        description="Bootstrap confidence intervals for columns of CSV, JSON and Parquet files.",
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="- is standard input; several files are concatenated, with a `file` column",
    )
    add_argument("--version", action="version", version=f"fastroot {__version__}")
    add_argument("--precompile", action="store_true", help="compile every kernel into the cache")

    add_argument = parser.add_argument_group("estimation").add_argument
    add_argument(
        "-c",
        "--column",
        action="append",
        dest="columns",
        metavar="COLUMN",
        help="a,b is one multivariate input (default: every numeric column)",
    )
    add_argument(
        "-s",
        "--statistic",
        action="extend",
        type=re.compile(r",(?![^(]*\))").split,  # at the commas outside parentheses
        dest="statistics",
        metavar="STATISTIC",
        help="a,b computes both; see the list below (default: mean)",
    )
    add_argument(
        "--by", action="append", default=[], metavar="COLUMN", help="one interval for each group"
    )
    add_argument("--compare", metavar="COLUMN", help="compare each of its values with the control")
    add_argument("--control", metavar="VALUE", help="the control arm's value in that column")
    add_argument("--contrast", help="difference (default), ratio, lift or cohens_d")

    add_argument = parser.add_argument_group(
        "benchmarks", "from pytest-benchmark, hyperfine, pyperf, Google Benchmark or go test -bench"
    ).add_argument
    add_argument(
        "--baseline",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="compare the runs in the other FILEs with these, with --adjust fwer by default",
    )
    add_argument(
        "--single-process",
        action="store_true",
        help="allow a gate on one process a side, although unchanged code will often fail",
    )
    add_argument(
        "--covariates",
        action="extend",
        type=re.compile(r"\s*,\s*").split,
        metavar="COLUMNS",
        help="a,b adjusts a comparison of means for these pre-treatment columns (CUPED)",
    )

    add_argument = parser.add_argument_group("resampling").add_argument
    add_argument(
        "--method",
        default="auto",
        help="auto (default), basic, percentile, bca, studentized or normal",
    )
    add_argument("--confidence-level", type=float, default=0.95, metavar="L", help="default: 0.95")
    add_argument("--alternative", default="two-sided", help="two-sided (default), less or greater")
    add_argument(
        "--adjust",
        type=str.lower,
        help="fwer: simultaneous intervals; fdr: adjust the p-values and the gate; or none",
    )
    add_argument("--n-resamples", type=int, default=9999, metavar="B", help="default: 9999")
    add_argument("--seed", type=int, help="random seed, for reproducible results")
    add_argument("--counts", metavar="COLUMN", help="the number of observations in each row")
    add_argument("--weights", metavar="COLUMN", help="sampling weights")
    add_argument("--strata", metavar="COLUMN", help="resample within each stratum")
    add_argument("--clusters", metavar="COLUMN", help="resample whole clusters")
    add_argument(
        "--block-length",
        type=_parse_block_length,
        help="for time series: the mean block length, or auto",
    )
    add_argument("--nan-policy", default="omit", help="omit (default) or raise")
    add_argument(
        "--workers", type=int, metavar="N", help="maximum number of threads (default: all cores)"
    )

    add_argument = parser.add_argument_group("text input").add_argument
    add_argument(
        "--delimiter",
        help="default: comma, semicolon, tab or |, detected from the header",
    )
    add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="decimal mark: . (default) or ,"
    )
    add_argument(
        "--thousands", default="", metavar="MARK", help="thousands separator (default: none)"
    )
    add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")
    add_argument(
        "--skip-rows", type=_parse_line_count, default=0, metavar="N", help="lines above the header"
    )
    add_argument(
        "--skip-after-header",
        type=_parse_line_count,
        default=0,
        metavar="N",
        help="rows of labels or units below the header",
    )
    add_argument(
        "--skip-footer", type=_parse_line_count, metavar="N", help="lines below the last row"
    )
    add_argument(
        "--header", action=BooleanOptionalAction, help="whether the first row names the columns"
    )
    add_argument(
        "--na",
        action="append",
        default=[],
        metavar="TEXT",
        help="an additional missing-value marker",
    )

    add_argument = parser.add_argument_group("output").add_argument
    add_argument(
        "--format",
        choices=["table", "csv", "json", "markdown"],
        type=str.lower,
        help="default: from the extension of -o, else table",
    )
    add_argument("-o", "--output", metavar="FILE", help="write the results to FILE")
    add_argument("--plot", metavar="FILE", help="plot the results as a PNG, SVG, PDF or JPEG")
    for direction in "above", "below":
        add_argument(
            f"--fail-{direction}",
            type=_parse_limit,
            metavar="X",
            help=f"exit with 1 if an interval lies wholly {direction} X, such as 0 or 5%%",
        )
    add_argument(
        "--progress",
        action=BooleanOptionalAction,
        help="show progress (default: on a terminal, after two seconds)",
    )
    add_argument(
        "--warn",
        action=BooleanOptionalAction,
        default=True,
        help="print a warning for each flag in the results (default)",
    )
    return parser
