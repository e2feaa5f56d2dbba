"""The cells of the coverage grid: statistic × marginal × design × size × comparison.

The "released" and "extended" parts are for tuning. The "held-out" part is a selection from the
remaining cells of both. A cell's name decides whether it is in the grid, and with its index it
seeds the trials. Adding or renaming a level therefore changes the documented figures.
"""

import itertools
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import fastroot as fr
from bench.derived import (
    COVARIATE_ADJUSTMENT,
    Derivation,
    bootstrap_aucs,
    build_leaderboards,
    build_quotient,
)
from bench.functions import (
    compute_kappa,
    compute_mean_deviation,
    compute_nonzero_rate,
    compute_quartile_ratio,
    compute_ratio_of_means,
    compute_sharpe_ratio,
    compute_skewness_along_axis,
    compute_std,
    compute_theil_index,
    compute_variation,
)
from bench.populations import (
    DESIGNS,
    MARGINALS,
    NONZERO_PROBABILITIES,
    draw_binary_regression,
    draw_class_predictions,
    draw_classifier_scores,
    draw_correlated,
    draw_count_regression,
    draw_dummy_regression,
    draw_equicorrelated,
    draw_leveraged_regression,
    draw_predictions,
    draw_probabilities,
    draw_ratio,
    draw_regression,
    draw_spiked,
    draw_univariate,
)

# Selects the held-out cells. Set a new value after each change to the rules of "auto" is final.
HELD_OUT_SEED = 4
PARTS = ["released", "extended", "held-out"]

CONTINUOUS = list(MARGINALS)[:7]
LIGHT_TAILED = CONTINUOUS[:4]
REGULAR = CONTINUOUS[:3]
BINARY = ["0/1 at 0.3", "0/1 at 0.02"]
# The sizes of each design, in rows or in clusters.
SIZES = {
    "independent rows": (3, 5, 10, 30, 100, 1000),
    "even clusters": (5, 15, 60),
    "uneven clusters": (12, 40),
    "strata": (12, 200),
    "weights": (30, 300),
    "series": (300,),
}
COMPARISONS = ["one sample", "A/A", "A/A, 1 to 5", "paired A/A", "lift", "paired lift", "Cohen's d"]
FUNCTIONS = {
    "skewness": compute_skewness_along_axis,
    "mean_deviation": compute_mean_deviation,
    "sharpe": compute_sharpe_ratio,
    "std function": compute_std,
    "variation": compute_variation,
    "quartile_ratio": compute_quartile_ratio,
    "nonzero_rate": compute_nonzero_rate,
    "ratio function": compute_ratio_of_means,
    "kappa": compute_kappa,
    "theil": compute_theil_index,
}


class StatisticSpec(NamedTuple):
    """A statistic, and the populations on which the grid measures it."""

    name: str  # a key of FUNCTIONS, or a built-in statistic, with an optional " (label)"
    model: Callable
    marginals: list[str]
    min_row_count: int = 3
    selection_weight: float = 1  # relative probability that a cell is in the grid
    is_compared: bool = True
    derivation: Derivation | None = None  # replaces the call with `argument`

    @property
    def argument(self):
        """The `statistic` argument of the call."""
        return FUNCTIONS.get(self.name, self.name.partition(" (")[0])


STATISTICS = [
    StatisticSpec("mean", draw_univariate, list(MARGINALS), selection_weight=2.2),
    StatisticSpec(
        "sum", draw_univariate, ["normal", "lognormal 1", "20% buyers"], is_compared=False
    ),
    StatisticSpec(
        "geometric_mean", draw_univariate, ["uniform", "exponential", *CONTINUOUS[4:]], 3, 0.5
    ),
    StatisticSpec("median", draw_univariate, [*CONTINUOUS, "ratings"], 3, 0.7),
    StatisticSpec("p90", draw_univariate, CONTINUOUS, 10, 0.5),
    StatisticSpec("iqr", draw_univariate, CONTINUOUS, 10, 0.4),
    StatisticSpec("trimmed_mean(0.1)", draw_univariate, CONTINUOUS, 5, 0.5),
    StatisticSpec(
        "variance", draw_univariate, [*LIGHT_TAILED, "lognormal 1", "Poisson 0.7"], 5, 0.4
    ),
    StatisticSpec("std", draw_univariate, [*LIGHT_TAILED, "lognormal 1", "ratings"], 5, 0.5),
    StatisticSpec(
        "ratio", draw_ratio, ["normal", "exponential", "lognormal 1", *BINARY, "20% buyers"]
    ),
    StatisticSpec(
        "correlation", draw_correlated, [*LIGHT_TAILED, "lognormal 1", "ratings"], 5, 0.6
    ),
    StatisticSpec("spearman", draw_correlated, ["normal", "ratings"], 5),
    StatisticSpec("top_eigenvalue", draw_spiked, LIGHT_TAILED, 30, is_compared=False),
    StatisticSpec("explained_variance", draw_spiked, LIGHT_TAILED, 30, is_compared=False),
    StatisticSpec(
        "ols", draw_regression, [*LIGHT_TAILED, "lognormal 1"], 10, 1.5, is_compared=False
    ),
    *(
        StatisticSpec(name, draw_predictions, LIGHT_TAILED, 10, 0.4)
        for name in ("mse", "rmse", "mae", "r2")
    ),
    *(
        StatisticSpec(name, draw_class_predictions, BINARY, 10, 0.9)
        for name in ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "mcc")
    ),
    StatisticSpec("f1(average=macro)", draw_class_predictions, ["ratings"], 30, 1.5),
    *(
        StatisticSpec(name, draw_probabilities, BINARY, 30)
        for name in ("auc", "average_precision", "log_loss", "brier")
    ),
    *(
        StatisticSpec(name, draw_univariate, LIGHT_TAILED, 10, 0.4)
        for name in ("skewness", "mean_deviation", "sharpe")
    ),
]


class Family(NamedTuple):
    """The product of some statistics, designs and comparisons, and how many cells it supplies."""

    part: str
    tuning_count: int
    held_out_count: int
    statistics: list[StatisticSpec]
    sizes: dict[str, tuple[int, ...]]  # by design
    comparisons: tuple[str, ...] = ("one sample", "A/A")


def list_univariate_specs(names, marginals, min_row_count=10):
    return [StatisticSpec(name, draw_univariate, marginals, min_row_count) for name in names]


POSITIVE = ["uniform", "exponential", "lognormal 1"]
EXTENDED_SIZES = {
    "independent rows": (15, 40, 200),
    "even clusters": (15,),
    "uneven clusters": (40,),
}
FUNCTION_STATISTICS = [
    *list_univariate_specs(["std function", "variation", "quartile_ratio", "theil"], POSITIVE),
    *list_univariate_specs(["nonzero_rate"], ["20% buyers", "1% buyers", "0/1 at 0.02"]),
    StatisticSpec("ratio function", draw_ratio, [*POSITIVE, "20% buyers"], is_compared=False),
    StatisticSpec("kappa", draw_class_predictions, BINARY, 10, 3, is_compared=False),
]
FORMULA_STATISTICS = [
    *list_univariate_specs(["cvar(0.9)"], [*LIGHT_TAILED, "lognormal 1"], 40),
    *list_univariate_specs(["gini"], [*POSITIVE, "Pareto 3"]),
    *list_univariate_specs(["mad", "winsorized_mean(0.1)"], [*LIGHT_TAILED, "lognormal 1"]),
    *list_univariate_specs(["skewness (built-in)", "kurtosis"], REGULAR, 40),
]
LEVERAGE_STATISTICS = [
    StatisticSpec(name, model, [*LIGHT_TAILED, "lognormal 1"], 15, is_compared=False)
    for name, model in [
        ("ols (leverage)", draw_leveraged_regression),
        ("ols (dummy)", draw_dummy_regression),
    ]
]
MODEL_STATISTICS = [
    StatisticSpec("logistic", draw_binary_regression, ["normal", "uniform"], 40, is_compared=False),
    StatisticSpec("poisson", draw_count_regression, ["normal", "uniform"], 15, is_compared=False),
]
VOLATILITY_STATISTICS = list_univariate_specs(
    ["mean", "std", "std function", "p5", "iqr", "cvar(0.05)", "sharpe"], ["normal"]
)
TAIL_STATISTICS = list_univariate_specs(["p95", "p99"], ["normal", "exponential", "lognormal 1"])
SURVEY_STATISTICS = [
    *list_univariate_specs(["mean"], ["normal", "exponential", "0/1 at 0.3"]),
    *list_univariate_specs(["median"], ["normal", "lognormal 1"]),
]
SKEWED_MODEL_STATISTICS = [
    StatisticSpec(name, model, ["exponential", "ratings", "0/1 at 0.3"], 60, is_compared=False)
    for name, model in [("logistic", draw_binary_regression), ("poisson", draw_count_regression)]
]
QUOTIENT_STATISTICS = [
    StatisticSpec(
        f"apply ({' / '.join(names)})",
        draw_univariate,
        ["normal", *POSITIVE],
        min_row_count,
        derivation=build_quotient(names),
    )
    for names, min_row_count in [
        (["p90", "p10"], 60),
        (["std", "mean"], 10),
        (["mean", "median"], 10),
    ]
]
OUTCOMES = ["normal", "exponential", "t₅", "lognormal 1", "ratings", *BINARY, "20% buyers"]
# The label, the call, the model, its marginals, and the correlation and shifts of the scores.
LEADERBOARDS = [
    ("12 tied means", fr.bootstrap, draw_equicorrelated, OUTCOMES, 0.5, [0] * 12),
    ("5 means, 3 tied", fr.bootstrap, draw_equicorrelated, OUTCOMES, 0.5, [0, 0, 0, 0.3, 0.8]),
    ("4 similar means", fr.bootstrap, draw_equicorrelated, OUTCOMES, 0.97, [0, 0, 0.05, 0.2]),
    (
        "4 medians, 2 tied",
        partial(fr.bootstrap, statistic="median"),
        draw_equicorrelated,
        ["normal", "lognormal 1"],
        0.5,
        [0, 0, 0.3, 0.8],
    ),
    ("5 AUCs, 2 ties", bootstrap_aucs, draw_classifier_scores, BINARY, 0.7, [0, 0, 0.6, 0.6, 1.2]),
]
PAIRWISE_STATISTICS, RANK_STATISTICS = (
    [
        StatisticSpec(
            f"{name} ({label})",
            partial(model, correlation, shifts),
            marginals,
            selection_weight=len(OUTCOMES) / len(marginals),
            derivation=build_leaderboards(run_trial, shifts)[name],
        )
        for label, run_trial, model, marginals, correlation, shifts in LEADERBOARDS
    ]
    for name in ("pairwise", "ranks")
)
ADJUSTED_STATISTICS = [
    StatisticSpec(
        f"mean ({label})",
        partial(draw_equicorrelated, 0.7, [0] * (1 + covariate_count)),
        OUTCOMES,
        derivation=COVARIATE_ADJUSTMENT,
    )
    for label, covariate_count in [("1 covariate", 1), ("4 covariates", 4)]
]
DERIVED_SIZES = {
    "independent rows": (20, 80, 600),
    "even clusters": (20,),
    "uneven clusters": (30,),
    "strata": (120,),
    "weights": (150,),
    "series": (400,),
}
FAMILIES = [
    Family("released", 960, 80, STATISTICS, SIZES, COMPARISONS),
    Family("extended", 20, 10, FUNCTION_STATISTICS, EXTENDED_SIZES),
    Family("extended", 22, 11, FORMULA_STATISTICS, EXTENDED_SIZES),
    Family("extended", 12, 6, LEVERAGE_STATISTICS, EXTENDED_SIZES),
    Family("extended", 10, 4, MODEL_STATISTICS, EXTENDED_SIZES),
    Family(
        "extended", 8, 4, VOLATILITY_STATISTICS, {"volatile series": (500, 1000)}, ("one sample",)
    ),
    Family("extended", 9, 4, TAIL_STATISTICS, {"large clusters": (12, 25, 50)}),
    Family(
        "extended",
        9,
        5,
        SURVEY_STATISTICS,
        {"clusters of a survey's 60": (3, 5, 8, 12)},
        ("one sample",),
    ),
    Family("extended", 8, 3, SKEWED_MODEL_STATISTICS, DERIVED_SIZES),
    Family("extended", 10, 3, QUOTIENT_STATISTICS, DERIVED_SIZES, ("one sample",)),
    Family("extended", 12, 3, PAIRWISE_STATISTICS, DERIVED_SIZES, ("one sample",)),
    Family("extended", 8, 3, RANK_STATISTICS, DERIVED_SIZES, ("one sample",)),
    Family(
        "extended",
        12,
        3,
        ADJUSTED_STATISTICS,
        DERIVED_SIZES,
        ("A/A", "A/A, 1 to 5", "lift", "lift, 1 to 5"),
    ),
]


class Cell(NamedTuple):
    """One combination of the grid's factors."""

    statistic: StatisticSpec
    marginal: str
    design: str
    size: int
    comparison: str
    part: str

    @property
    def name(self):
        design = f"{self.size:,} {self.design}"
        return f"{self.statistic.name}, {self.marginal}, {design}, {self.comparison}"

    @property
    def is_one_sample(self):
        return self.comparison == "one sample"

    @property
    def is_null(self):
        """Whether it is an A/A test, whose true difference is 0."""
        return "A/A" in self.comparison

    def draw_selection_key(self, seed):
        """Return a uniform number for `seed` and the name, over the cell's selection weight."""
        uniform = np.random.default_rng([seed, zlib.crc32(self.name.encode())]).random()
        return uniform / self.statistic.selection_weight / (3 if self.is_one_sample else 1)

    @property
    def is_valid(self):
        """Whether the statistic applies to the design and comparison, with enough nonzero rows."""
        name = self.statistic.name
        is_lift = "lift" in self.comparison
        row_count = self.size * (4 if "clusters" in self.design else 1)
        if row_count < self.statistic.min_row_count:
            return False
        if not (self.is_one_sample or self.statistic.is_compared):
            return False
        if self.comparison == "Cohen's d":
            return name == "mean" and self.marginal in CONTINUOUS
        if is_lift and self.statistic.argument not in ("mean", "median", "std", "ratio", "p90"):
            return False
        if name in FUNCTIONS and self.design == "weights":  # these functions take no weights
            return False
        if name == "sum" and self.design not in ("independent rows", "strata"):
            return False  # a sum needs a population of fixed size
        nonzero_count = row_count * NONZERO_PROBABILITIES.get(self.marginal, 1)
        return nonzero_count >= (0.5 if name == "mean" and not is_lift else 2)

    def draw_trials(self, trial_count, rng):
        """Return one or two samples (trials, rows[, variables]), and the call's options."""
        model = partial(self.statistic.model, MARGINALS[self.marginal])
        design = DESIGNS[self.design](self.size, rng)
        draw_scores = partial(design.draw_scores, trial_count)
        if self.is_one_sample:
            return [model(draw_scores)], design.options
        if "paired" in self.comparison:
            shared_scores = [draw_scores() for _ in range(4)]  # the most that a model draws
            samples = [
                model(iter([0.85 * z + 0.527 * draw_scores() for z in shared_scores]).__next__)
                for _ in range(2)
            ]
            options = design.options | {"paired": True}
        else:
            control = DESIGNS[self.design](
                self.size * (5 if "1 to 5" in self.comparison else 1), rng
            )
            samples = [model(draw_scores), model(partial(control.draw_scores, trial_count))]
            if "clusters" in control.options:  # the arms share no cluster label
                control.options["clusters"] = -1 - control.options["clusters"]
            options = {
                name: value if isinstance(value, str) else (value, control.options[name])
                for name, value in design.options.items()
            }
        if not self.is_null:
            np.atleast_3d(samples[0])[..., 0] *= 1.3  # the first variable
            options["contrast"] = "cohens_d" if "Cohen" in self.comparison else "lift"
        return samples, options


def list_candidates(family):
    """Return the valid cells of `family`."""
    factors = itertools.product(family.statistics, family.comparisons, family.sizes)
    return [
        cell
        for statistic, comparison, design in factors
        for marginal, size in itertools.product(statistic.marginals, family.sizes[design])
        if (cell := Cell(statistic, marginal, design, size, comparison, family.part)).is_valid
    ]


def select_cells(held_out_seed):
    """Return the cells with the lowest selection keys in each family, sorted by part and name."""
    cells = []
    for family in FAMILIES:
        candidates = sorted(list_candidates(family), key=lambda cell: cell.draw_selection_key(0))
        cells += candidates[: family.tuning_count]
        remaining = candidates[family.tuning_count :]
        remaining.sort(key=lambda cell: cell.draw_selection_key(held_out_seed))
        cells += [cell._replace(part="held-out") for cell in remaining[: family.held_out_count]]
    return sorted(cells, key=lambda cell: (PARTS.index(cell.part), cell.name))


CASES = select_cells(HELD_OUT_SEED)
