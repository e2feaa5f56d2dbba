"""Generated cases over statistic × design × entry point, against the naive implementations.

Every threshold is shrunk, so that small inputs cross them all. `FASTROOT_CASES` sets the number of
cases. With `NUMBA_BOUNDSCHECK=1`, the kernels also check each index.
"""

import os
from collections import Counter
from sys import monitoring

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastroot as fr
from fastroot.core import thresholds
from tests.support import naive
from tests.support.cases import (
    DESIGNS,
    SIMPLE_STATISTICS,
    STATISTICS,
    evaluate_naive,
    generate_data,
    generate_design,
    sort_rows,
)
from tests.support.internals import SHORTCUTS

# The naive implementations warn on degenerate resamples.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
CASE_COUNT = int(os.environ.get("FASTROOT_CASES", "330"))
SHRUNK_THRESHOLDS = {
    "MAX_SEGMENT_LENGTH": 53,
    "MIN_SEGMENT_LENGTH": 7,
    "SHARED_SEGMENT_LENGTH": 11,
    "BUFFER_SIZE": 400,
    "MIN_TILE_RANGE_LENGTH": 3,
    "COUNT_RANGE_BYTES": 2**15,
    "STACK_SIZE": 300,
    "MIN_FEATURES_FOR_FLOAT_COUNTS": 3,
    "MAX_POISSON_FREQUENCY": 5,
    "MAX_REPEATED_ROWS": 1,
    "MIN_ROWS_TO_MERGE_TIES": 40,
    "MIN_ROWS_TO_MERGE_BATCH_TIES": 90,
    "MIN_ROWS_TO_MERGE_LABELS": 60,
    "MIN_MERGED_FREQUENCY": 4,
    "MIN_ROWS_FOR_QUICKSELECT": 50,
    "MIN_ROWS_FOR_CLASS_MERGE": 90,
    "MAX_NARROW_VARIABLES": 3,
    "MAX_STUDENTIZED_TERMS": 6,
    "MIN_BLOCK_LENGTH_FOR_PREFIX_SUMS": 1,
    "WINDOWS_PER_BATCH": 2,
    "SUM_BLOCK_LENGTH": 3,
    "MAX_EXACT_JACKKNIFE_UNITS": 50,
    "TARGET_CHUNK_SIZE": 3000,
    "MAX_CHUNK_SIZE": 3000,
    "MAX_RAGGED_ROWS": 120,
    "MIN_DATASETS_PER_DESIGN": 2,
    "MIN_COMPARISONS_PER_DESIGN": 3,
    "TIME_SLICE_COST": 2e4,
    "MIN_PARALLEL_COST": 1e3,
    "MIN_POOL_COST": 1,
    "MAX_SUMMED_COEFFICIENTS": 3,
    "MIN_PARALLEL_COST_WHEN_BUSY": 1e4,
    "MIN_POOL_JOB_COST": 1,
    "MIN_WORKER_CAPACITY": 0,
    "MAX_PARTITION_SUMS": 2**14,
    "MAX_FETCHED_VALUES": 8,
    "TILES_PER_SPLIT": 5,
    "MIN_SPARSE_CLASS_COUNT": 4,
}
METHODS = ["percentile", "bca", "auto", "studentized"]
SORTED_FORMULAS = "cvar(0.9)", "cvar(0.2)", "gini", "mad", "winsorized_mean(0.1)"
UNSTUDENTIZED_STATISTICS = "median", "p87.5", "iqr", *SORTED_FORMULAS, "skewness", "kurtosis"
UNPARTITIONED_STATISTICS = (
    "trimmed_mean(0.1)",
    "auc",
    "average_precision",
    "spearman",
    "logistic",
    "poisson",
    *SORTED_FORMULAS,
)
MONITORING_TOOL_ID = 4
call_counts = Counter()


@pytest.fixture(autouse=True, scope="module")
def monitored_calls():
    """Count in `call_counts` each call of `check_one_sample`, and the first of other functions."""

    def count_call(code, offset):
        call_counts[code.co_qualname] += 1
        return None if code is check_one_sample.__code__ else monitoring.DISABLE

    monitoring.use_tool_id(MONITORING_TOOL_ID, __name__)
    monitoring.register_callback(MONITORING_TOOL_ID, monitoring.events.PY_START, count_call)
    monitoring.set_events(MONITORING_TOOL_ID, monitoring.events.PY_START)
    yield
    monitoring.free_tool_id(MONITORING_TOOL_ID)


@pytest.fixture(autouse=True)
def shrunk_thresholds(monkeypatch):
    for name, value in SHRUNK_THRESHOLDS.items():
        monkeypatch.setattr(thresholds, name, value)
    with dask.config.set(scheduler="synchronous"):
        yield


def test_every_threshold_is_shrunk():
    expected = {*SHRUNK_THRESHOLDS, "MAX_SEGMENT_ROWS", "MAX_SMALL_FREQUENCY"}
    assert {name for name in vars(thresholds) if name.isupper()} == expected


def generate_varied_data(name, rng, row_count):
    """Return data for the statistic `name` that is shuffled, sorted, tied or has outliers."""
    x = generate_data(name, rng, row_count)
    kind = rng.choice(["shuffled", "sorted", "ties", "outliers"])
    if kind == "ties" and x.ndim == 1:
        x = np.ceil(x).clip(1, 4)
    if kind == "outliers" and name in ("median", "iqr", "trimmed_mean(0.1)"):
        x = np.where(np.arange(row_count) < row_count // 60, 1e16, np.ceil(x).clip(1, 4))
    return sort_rows(x) if kind == "sorted" else rng.permutation(x)


def choose_method(rng, has_standard_error):
    return str(rng.choice(METHODS if has_standard_error else METHODS[:-1]))


def build_frame(x, design):
    """Return a frame with the variables v0, v1, ... and one column for each array in `design`."""
    columns = {f"v{index}": column for index, column in enumerate(x.reshape(len(x), -1).T)}
    return pd.DataFrame(
        columns | {name: value for name, value in design.items() if name != "block_length"}
    )


def get_variable_names(frame):
    return tuple(name for name in frame.columns if name.startswith("v"))


def to_table_arguments(design):
    """Replace each array in `design` by the name of its column."""
    return {name: value if name == "block_length" else name for name, value in design.items()}


def build_dask_frame(frame, rng, directory):
    """Return the rows of `frame` as the output of a randomly chosen Dask operation."""
    dask_frame = dd.from_pandas(frame.assign(id=np.arange(len(frame))), int(rng.integers(2, 6)))
    match rng.choice(["memory", "parquet", "merge", "filter", "shuffle", "sort"]):
        case "parquet":
            dask_frame.to_parquet(directory)
            return dd.read_parquet(directory).assign(
                v0=lambda partition: partition.v0 + 0 * partition.id
            )
        case "merge":
            right = dask_frame.drop(columns="v0").repartition(npartitions=2)
            return dask_frame[["id", "v0"]].merge(right, on="id", broadcast=False)
        case "filter":
            doubled = pd.concat([frame.assign(id=-1), frame.assign(id=1)], ignore_index=True)
            dask_frame = dd.from_pandas(doubled, 5)
            return dask_frame[dask_frame.id > 0]
        case "shuffle":
            return dask_frame.shuffle("id")
        case "sort":
            return dask_frame.sort_values("v0")
    return dask_frame


def run_single(name, x, design, options, rng, directory):
    return fr.bootstrap(x, name, **design, **options)


def run_in_batch(name, x, design, options, rng, directory):
    stack = np.stack([rng.permutation(x), x, rng.permutation(x)])
    stack = da.from_array(stack, (1, *x.shape)) if rng.random() < 0.3 else stack
    result = fr.bootstrap(
        stack, name, axis=1, keep_replicates=bool(rng.integers(2)), **design, **options
    )
    return result[1] if np.ndim(result.low) == 1 else result[0, 1]


def run_in_list(name, x, design, options, rng, directory):
    """Run `name` in one call with its naive implementation, and assert equal replicates."""
    calls = []

    def evaluate_rows(rows, weights=None):
        calls.append(1)  # The side effect prevents tracing.
        return (
            evaluate_naive(name, rows, weights=weights) if name in SIMPLE_STATISTICS else rows.max()
        )

    options |= {"method": options["method"].replace("studentized", "bca"), "n_resamples": 150}
    result = fr.bootstrap(x, [name, evaluate_rows], **design, **options)
    if name in SIMPLE_STATISTICS and not (name == "sum" and "block_length" in design):
        assert_allclose(result[0].replicates, result[1].replicates, rtol=1e-7, atol=1e-10)
    return result[0]


def run_as_group(name, x, design, options, rng, directory):
    """Run `x` as group 1 of a table whose groups differ in size."""
    frames = [build_frame(x, design).assign(key=key) for key in range(4)]
    frames = [frames[0].iloc[: len(x) // 2], frames[1], frames[2].iloc[3:], frames[3].iloc[:1]]
    frame = pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
    frame = pl.from_pandas(frame) if rng.random() < 0.5 else frame
    table = fr.table(
        frame, get_variable_names(frame), name, by="key", **to_table_arguments(design), **options
    )
    table = pd.DataFrame({column: np.asarray(table[column]) for column in table.columns})
    return table.query("key == 1").iloc[0]


def run_on_dask(name, x, design, options, rng, directory):
    """Run `x` as a Dask frame in `fr.table`, or as Dask series or a frame in `fr.bootstrap`."""
    frame = build_dask_frame(build_frame(x, {}), rng, directory)
    names = get_variable_names(frame)
    variant = rng.integers(3)
    if variant == 0:
        return fr.table(frame, names, name, **options).iloc[0]
    if len(names) == 1:
        return fr.bootstrap(frame.v0, name, **options)
    data = tuple(frame[column] for column in names) if variant == 1 else frame[list(names)]
    return fr.bootstrap(data, name, **options)


ENTRY_POINTS = [run_single, run_in_batch, run_in_list, run_as_group, run_on_dask]


def get_first(value):
    return np.ravel(value)[0]


def assert_matches_naive(result, estimate, expected, method):
    """Compare interval 0 of `result` with the naive `estimate` and replicates `expected`."""
    low = get_first(result.low)
    high = get_first(result.high)
    assert get_first(result.estimate) == pytest.approx(estimate, rel=1e-9, abs=1e-12)
    assert low <= high
    expected = expected[np.isfinite(expected)]
    replicates = getattr(result, "replicates", None)
    if replicates is not None:
        actual = np.reshape(replicates, (-1, replicates.shape[-1]))[0]
        scale = np.subtract(*np.quantile(expected, [0.9, 0.1])) or 1.0
        rounded = (
            np.round(sample[np.isfinite(sample)] / scale, 6) for sample in (actual, expected)
        )
        assert stats.ks_2samp(*rounded, method="asymp").pvalue > 1e-6
    elif method == "percentile":
        tolerance = 1e-9 * abs(estimate) + 1e-12
        for endpoint, sample in (low, expected), (-high, -expected):
            assert np.mean(sample < endpoint - tolerance) < 0.12
            assert np.sum(
                sample <= endpoint + tolerance
            ) > 0 or endpoint > sample.min() - 0.3 * np.ptp(sample)


def check_one_sample(seed, directory, entry_points=ENTRY_POINTS):
    """Generate the one-sample case `seed`, and compare it with the naive bootstrap."""
    rng = np.random.default_rng(seed)
    name = list(STATISTICS)[seed % len(STATISTICS)]
    entry_point = entry_points[rng.integers(len(entry_points))]
    if entry_point is run_on_dask and name in UNPARTITIONED_STATISTICS:
        entry_point = run_single
    # The naive sampler fixes the row count. test_totals covers the random size of a group's sum.
    if entry_point is run_as_group and name == "sum":
        entry_point = run_single
    is_dask = entry_point is run_on_dask
    row_count = int(rng.choice([31, 49, 64, 101, 170]))
    design_name = "rows"
    if not is_dask:
        design_index = rng.integers(len(DESIGNS))
        if rng.random() < 0.8:
            design_name = list(DESIGNS)[design_index]
    design = generate_design(design_name, rng, row_count)
    if "counts" in design:
        design["counts"] = rng.choice([0, 1, 2, 5, 9], row_count)
    x = generate_varied_data(name, rng, row_count)
    has_standard_error = name not in UNSTUDENTIZED_STATISTICS and not (name == "ols" and is_dask)
    method = "percentile" if name in ("min", "max") else choose_method(rng, has_standard_error)
    options = {"method": method, "rng": seed, "n_resamples": 600, "warn": False}
    result = entry_point(name, x, design, options, rng, directory)

    weights = design.pop("weights", None)
    draw_rows = DESIGNS[design_name].build_sampler(row_count, **design)
    resample_count = 250 if name in SIMPLE_STATISTICS else 100
    expected = [
        get_first(evaluate_naive(name, x, draw_rows(rng), weights)) for _ in range(resample_count)
    ]
    estimate = evaluate_naive(
        name, x, np.arange(row_count).repeat(design.get("counts", 1)), weights
    )
    assert_matches_naive(result, get_first(estimate), np.array(expected), method)


@pytest.mark.parametrize("seed", range(CASE_COUNT))
def test_one_sample_matches_naive(seed, tmp_path):
    check_one_sample(seed, tmp_path)


@pytest.mark.parametrize("seed", range(CASE_COUNT // 30))
def test_one_sample_on_a_cluster_matches_naive(seed, tmp_path, client):
    client.run(
        exec, f"from fastroot.core import thresholds; vars(thresholds).update({SHRUNK_THRESHOLDS})"
    )
    with dask.config.set(scheduler=client):
        check_one_sample(1000 + 7 * seed, tmp_path, [run_on_dask])


def compare_unpaired(name, arms, designs, options, rng):
    """Compare two `arms` with `fr.compare`, or as the first row of a table with three arms."""
    is_survey = len(designs[0].keys() & {"strata", "clusters", "weights"}) > 1
    if rng.random() < 0.5 or is_survey:
        design = {
            key: value if key == "block_length" else (value, designs[1][key])
            for key, value in designs[0].items()
        }
        return fr.compare(*arms, name, **design, **options)
    treatment, control = map(build_frame, arms, designs, strict=True)
    frames = [treatment.assign(arm="b"), control.assign(arm="a"), treatment.assign(arm="c")]
    frame = pd.concat(
        [*(arm.assign(key=0) for arm in frames), *(arm.iloc[5:].assign(key=1) for arm in frames)]
    )
    design = to_table_arguments(designs[0])
    return fr.table(
        frame,
        get_variable_names(frame),
        name,
        by="key",
        compare="arm",
        control="a",
        **design,
        **options,
    ).iloc[0]


@pytest.mark.parametrize("seed", range(CASE_COUNT // 3))
def test_comparison_matches_naive(seed):
    rng = np.random.default_rng(seed)
    names = [name for name in SIMPLE_STATISTICS if name not in ("min", "max")]
    name = names[seed % len(names)]
    dependence = rng.choice(["independent", "paired", "shared clusters"])
    row_count = int(rng.choice([40, 90]))
    if name == "sum":  # test_totals covers arms of random size.
        dependence = "paired"
    contrast = "difference"
    if name not in ("correlation", "spearman", "iqr"):
        contrast = str(rng.choice(["difference", "lift"]))
    arms = [rng.permutation(generate_data(name, rng, row_count)) for _ in range(2)]
    scheme = list(DESIGNS.values())[rng.integers(len(DESIGNS))]
    designs = [scheme.generate_design(rng, row_count) for _ in range(2)]
    if dependence == "shared clusters":
        designs = [{"clusters": rng.integers(0, 14, row_count) + offset} for offset in (0, 4)]
    elif dependence == "paired":
        designs[1] = dict(designs[0])
    elif "clusters" in designs[0]:
        designs[1]["clusters"] += 1000
    method = choose_method(rng, name not in UNSTUDENTIZED_STATISTICS)
    options = {
        "contrast": contrast,
        "method": method,
        "rng": seed,
        "n_resamples": 300,
        "warn": False,
    }
    if dependence == "paired":
        result = fr.compare(*arms, name, paired=True, **designs[0], **options)
    else:
        result = compare_unpaired(name, arms, designs, options, rng)

    weights = [design.pop("weights", None) for design in designs]
    if dependence == "shared clusters":
        clusters = np.concatenate([design["clusters"] for design in designs])
        samplers = [naive.build_cluster_sampler(2 * row_count, clusters)]
    else:
        samplers = [scheme.build_sampler(row_count, **design) for design in designs]

    def draw_arm_rows():
        rows = samplers[0](rng)
        if dependence == "shared clusters":
            return rows[rows < row_count], rows[rows >= row_count] - row_count
        return rows, rows if dependence == "paired" else samplers[1](rng)

    def evaluate_contrast(arm_rows):
        treatment, control = map(evaluate_naive, [name] * 2, arms, arm_rows, weights, strict=True)
        return treatment - control if contrast == "difference" else treatment / control - 1

    estimate = evaluate_contrast(
        [np.arange(row_count).repeat(design.get("counts", 1)) for design in designs]
    )
    expected = np.array([evaluate_contrast(draw_arm_rows()) for _ in range(250)])
    assert_matches_naive(result, estimate, expected, method)


@pytest.mark.parametrize("seed", range(CASE_COUNT // 13))
def test_adjusted_comparison_matches_naive(seed):
    """Each design runs in `fr.compare`, and in the next round in `fr.table`."""
    rng = np.random.default_rng(seed)
    scheme = list(DESIGNS.values())[seed % len(DESIGNS)]
    arms = [generate_data("ols", rng, 60) @ np.tri(4) for _ in range(2)]
    designs = [scheme.generate_design(rng, 60) for _ in range(2)]
    if "clusters" in designs[0]:
        designs[1]["clusters"] += 1000
    design = {
        key: value if key == "block_length" else (value, designs[1][key])
        for key, value in designs[0].items()
    }
    contrast = str(rng.choice(["difference", "lift"]))
    options = {"contrast": contrast, "rng": seed, "n_resamples": 300, "warn": False}
    # In a table, the arms of a survey would be domains, which the naive samplers do not draw.
    is_survey = len(design.keys() & {"strata", "clusters", "weights"}) > 1
    if seed // len(DESIGNS) % 2 and not is_survey:
        frame = pd.concat(map(build_frame, arms, designs, strict=True))
        frame["arm"] = np.repeat(["b", "a"], 60)
        options |= to_table_arguments(designs[0]) | {"method": "percentile"}
        covariates = list(get_variable_names(frame)[1:])
        result = fr.table(frame, "v0", compare="arm", control="a", covariates=covariates, **options)
        result = result.iloc[0]
    else:
        options |= design | {"covariates": tuple(arm[:, 1:] for arm in arms)}
        result = fr.compare(*(arm[:, 0] for arm in arms), **options)

    weights = np.concatenate([design.pop("weights", np.ones(60)) for design in designs])
    samplers = [scheme.build_sampler(60, **design) for design in designs]

    def evaluate_contrast(treatment_rows, control_rows):
        rows = np.concatenate([treatment_rows, 60 + control_rows])
        x = np.concatenate(arms)[rows]
        centered = x[:, 1:] - np.average(x[:, 1:], 0, weights[rows])
        columns = np.column_stack([x[:, 0], rows < 60, centered])
        control, difference, *_ = naive.fit_ols(columns, weights[rows])
        return difference / control if contrast == "lift" else difference

    all_rows = (np.arange(60).repeat(item.get("counts", 1)) for item in designs)
    estimate = evaluate_contrast(*all_rows)
    expected = [evaluate_contrast(*(draw_rows(rng) for draw_rows in samplers)) for _ in range(200)]
    assert_matches_naive(result, estimate, np.array(expected), options.get("method"))


@pytest.mark.parametrize("seed", range(CASE_COUNT // 12))
def test_derived_result_matches_naive(seed):
    """The difference of two nearly equal datasets shows whether they share their resamples.

    The third dataset equals the first, so they tie in every resample.
    """
    rng = np.random.default_rng(seed)
    names = ["logistic", "poisson", *SIMPLE_STATISTICS]
    name = names[seed % len(names)]
    design_name = list(DESIGNS)[rng.integers(len(DESIGNS))]
    design = generate_design(design_name, rng, 101)
    x = generate_data(name, rng, 101)
    similar = np.concatenate([generate_data(name, rng, 10), x[10:]])
    options = {"method": "percentile", "rng": seed, "n_resamples": 300, "warn": False}
    batch = fr.bootstrap(np.stack([x, similar, x]), name, axis=1, **design, **options)
    batch = batch if name in SIMPLE_STATISTICS else batch[0]

    weights = design.pop("weights", None)
    draw_rows = DESIGNS[design_name].build_sampler(101, **design)

    def evaluate_difference(rows):
        first, second = (evaluate_naive(name, data, rows, weights) for data in (x, similar))
        return get_first(first - second)

    estimate = evaluate_difference(np.arange(101).repeat(design.get("counts", 1)))
    expected = np.array([evaluate_difference(draw_rows(rng)) for _ in range(100)])
    pairs = batch.pairwise()
    for result in pairs, batch.apply(lambda values: values[0] - values[1]):
        assert_matches_naive(result, estimate, expected, "percentile")
    assert not pairs[1].replicates.any()
    assert pairs.low[1] <= 0 <= pairs.high[1]

    image = batch.apply(lambda values: -np.arcsinh(values))
    assert_allclose(image.confidence_interval, -np.arcsinh([batch.high, batch.low]), atol=1e-12)

    ascending = bool(rng.integers(2))
    ranks = batch.ranks(ascending=ascending)
    values = np.column_stack([batch.estimate, batch.replicates])[[0, 1, 0]]
    expected_ranks = stats.rankdata(values if ascending else -values, "min", axis=0)
    actual_ranks = np.column_stack([ranks.estimate, ranks.replicates])
    gaps = abs(values[0] - values[1])
    is_clear = (gaps == 0) | (gaps > 1e-9)  # a difference of rounding errors may count as a tie
    assert_array_equal(actual_ranks[:, is_clear], expected_ranks[:, is_clear])
    is_larger = np.zeros((3, 3), bool)  # whether the row's dataset is significantly larger
    is_larger[np.triu_indices(3, 1)] = pairs.low > 0
    is_larger.T[np.triu_indices(3, 1)] = pairs.high < 0
    is_ahead = is_larger.T if ascending else is_larger
    assert_array_equal(ranks.confidence_interval, [1 + is_ahead.sum(0), 3 - is_ahead.sum(1)])


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize("name", [name for name in STATISTICS if name != "sum"])
def test_subsample_matches_naive(name, contiguous, rng):
    x = rng.permutation(generate_data(name, rng, 70))
    result = fr.subsample(
        x, name, size=30, rate=0.5, contiguous=contiguous, n_resamples=300, rng=0, warn=False
    )
    subsamples = [
        slice(start, start + 30) if contiguous else rng.permutation(70)[:30]
        for start in range(41 if contiguous else 100)
    ]
    expected = np.array([get_first(evaluate_naive(name, x, rows)) for rows in subsamples])
    assert_matches_naive(result, get_first(evaluate_naive(name, x)), expected, "basic")
    if contiguous:
        assert_allclose(np.reshape(result.replicates, (-1, 41))[0], expected, rtol=1e-9, atol=1e-12)


def test_shared_control_matches_separate_comparisons(rng, monkeypatch):
    for name in "TARGET_CHUNK_SIZE", "MAX_CHUNK_SIZE":  # A chunk must hold several arms.
        monkeypatch.setattr(thresholds, name, 2**20)
    sizes = {"old": 150, "a": 20, "b": 20, "c": 20}
    arms = {
        (key, arm): rng.lognormal(key, size=size) for key in range(3) for arm, size in sizes.items()
    }
    frame = pd.DataFrame(
        [(*labels, x) for labels in arms for x in arms[labels]], columns=["key", "arm", "x"]
    )
    options = {"n_resamples": 2000, "rng": 0}
    for row in fr.table(frame, "x", by="key", compare="arm", control="old", **options).itertuples():
        expected = fr.compare(arms[row.key, row.arm], arms[row.key, "old"], **options)
        differences = np.subtract((row.low, row.high), expected.confidence_interval)
        assert (
            np.abs(differences) < 8 * np.array(expected.mc_error) + 0.01 * (row.high - row.low)
        ).all()


def test_ill_conditioned_regression_matches_naive(rng):
    x = rng.normal(size=(40, 3))
    x[1:, 2] = x[1:, 1] + 1e-6 * rng.normal(size=39)  # Nearly collinear without the first row.
    options = {"method": "percentile", "n_resamples": 50, "rng": 0, "warn": False}
    result = fr.bootstrap(x, ["ols", lambda rows: naive.fit_ols(rows)], **options)
    assert_allclose(*np.split(result.replicates, 2), rtol=1e-4)


def test_every_shortcut_is_called():
    """Check the calls of the tests above, which must therefore have run in this process."""
    if call_counts["check_one_sample"] < 300:
        pytest.skip("fewer than 300 generated cases ran in this process")
    names = {*call_counts, *(name.rpartition(".")[2] for name in list(call_counts))}
    assert [name for name in SHORTCUTS.split() if name not in names] == []
