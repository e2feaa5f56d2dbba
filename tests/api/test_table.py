"""Tables of intervals with `fr.table`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from tests.support.cases import FRAME_CONVERTERS
from tests.support.internals import RESAMPLE_MOMENTS

NUMERIC_COLUMNS = ["estimate", "low", "high", "standard_error"]


@pytest.fixture
def frame(rng):
    columns = {
        "site": rng.choice(["b", "a", "c"], 600),
        "day": rng.integers(1, 3, 600),
        "arm": rng.choice(["old", "new", "newer"], 600),
        "user": rng.integers(0, 40, 600),
        "ms": np.where(rng.random(600) < 0.05, np.nan, rng.lognormal(size=600)),
        "views": rng.integers(1, 9, 600),
    }
    return pd.DataFrame(columns, index=rng.permutation(600))


def to_pandas(result):
    return result if isinstance(result, pd.DataFrame) else result.to_pandas()


def get_numeric_fields(result):
    return [getattr(result, name) for name in NUMERIC_COLUMNS]


def test_table_has_the_input_type_and_matches_single_calls(convert_frame, frame):
    native_frame = convert_frame(frame)
    result = fr.table(
        native_frame,
        ["ms", "views", ("ms", "views")],
        ["mean", "p90", "ratio"],
        by=["site", "day"],
        rng=0,
    )
    assert type(result) is type(native_frame)
    result = to_pandas(result)
    assert list(result) == [
        "site",
        "day",
        "column",
        "statistic",
        "n",
        "n_missing",
        *NUMERIC_COLUMNS,
        "method",
        "flags",
    ]
    assert list(zip(result.site, result.day, strict=True))[::5] == [
        (site, day) for site in "abc" for day in (1, 2)
    ]
    assert list(result.column[:5] + " " + result.statistic[:5]) == [
        "ms mean",
        "ms p90",
        "views mean",
        "views p90",
        "ms,views ratio",
    ]
    assert list(result.index) == list(range(30))
    for row in result.itertuples():
        rows = frame[(frame.site == row.site) & (frame.day == row.day)][
            row.column.split(",")
        ].squeeze(axis=1)
        single = fr.bootstrap(rows, row.statistic, nan_policy="omit", rng=0)
        assert get_numeric_fields(row) == pytest.approx(get_numeric_fields(single))
        assert (row.n, row.n + row.n_missing, row.method, row.flags) == (
            single.n,
            len(rows),
            single.method,
            ",".join(single.flags),
        )


@pytest.mark.parametrize("statistic", ["mean", "median", lambda x: np.std(x, ddof=1)])
@pytest.mark.parametrize(
    "options",
    [
        {"counts": "views"},
        {"strata": "day"},
        {"clusters": "user"},
        {"block_length": 3},
        {"block_length": "auto"},
        {"method": "bca"},
    ],
)
def test_design_columns_match_single_calls(options, statistic, frame):
    common_options = {"rng": 0, "n_resamples": 499}
    for row in fr.table(
        frame, "ms", statistic, by="site", **options, **common_options
    ).itertuples():
        rows = frame[frame.site == row.site].dropna()
        group_options = {name: rows.get(value, value) for name, value in options.items()}
        assert get_numeric_fields(row) == pytest.approx(
            get_numeric_fields(fr.bootstrap(rows.ms, statistic, **group_options, **common_options))
        )
        if "clusters" in options:
            assert row.n_clusters == rows.user.nunique()


@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_comparison_rows_match_single_calls(convert_frame, contrast, frame):
    result = to_pandas(
        fr.table(
            convert_frame(frame),
            "ms",
            ["mean", "median"],
            by="site",
            compare="arm",
            control="old",
            contrast=contrast,
            rng=0,
        )
    )
    assert list(result.arm[::2]) == ["new", "newer"] * 3
    for row in result.itertuples():
        treatment, control = (
            frame.ms[(frame.site == row.site) & (frame.arm == arm)].dropna()
            for arm in (row.arm, "old")
        )
        single = fr.compare(treatment, control, row.statistic, contrast=contrast, rng=0)
        assert [*get_numeric_fields(row), row.p_value] == pytest.approx(
            [*get_numeric_fields(single), single.pvalue()]
        )
        assert (row.n, row.n_control) == (len(treatment), len(control))
        assert (row.treatment_estimate, row.control_estimate) == pytest.approx(
            (treatment.agg(row.statistic), control.agg(row.statistic))
        )


def test_equal_lengths_are_not_paired():
    frame = pd.DataFrame({"arm": [1] * 10 + [0] * 10, "x": np.r_[5:100:10, :100:10]})
    [row] = fr.table(frame, compare="arm", control=0).itertuples()
    assert row.low < -15 < 25 < row.high


@pytest.mark.parametrize("statistic", ["mean", "median", "variance"])
def test_unusable_group_does_not_affect_other_groups(convert_frame, statistic, rng):
    valid = rng.normal(size=20)
    groups = {
        "good": valid,
        "one": [4.0],
        "infinite": [np.inf, *valid[1:]],
        "empty": [np.nan],
        None: valid,
    }
    frame = pd.DataFrame(
        [(key, x) for key, values in groups.items() for x in values], columns=["key", "x"]
    )
    with pytest.warns(
        fr.BootstrapWarning, match=r"unusable \(2 of 5.*too few rows.*\nunusable \(1 of 5.*infinite"
    ):
        result = to_pandas(fr.table(convert_frame(frame), "x", statistic, by="key", rng=0))
    assert list(result.key.fillna("null")) == ["empty", "good", "infinite", "one", "null"]
    assert (
        list(result["flags"] == "unusable")
        == list(result.low.isna())
        == [True, False, True, True, False]
    )
    assert result.estimate[3] == (0 if statistic == "variance" else 4)
    expected = fr.bootstrap(valid, statistic, rng=0).low
    assert [result.low[1], result.low[4]] == pytest.approx([expected] * 2, rel=1e-12)


def test_groups_without_an_estimate_are_unusable(rng):
    frame = pd.DataFrame(
        {"key": np.arange(120) // 40, "arm": np.arange(120) % 2, "x": rng.lognormal(size=120)}
    )
    frame.loc[frame.key == 1, "arm"] = 1
    frame.loc[frame.key == 2, "x"] *= -1
    assert list(
        fr.table(frame, "x", by="key", compare="arm", control=0, contrast="lift").low.isna()
    ) == [False, True, True]
    assert list(fr.table(frame, ("arm", "x"), "auc", by="key")["flags"] == "unusable") == [
        False,
        True,
        False,
    ]
    assert list(fr.table(frame, "x", by="key", clusters="arm")["flags"] == "unusable") == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("statistic", ["mean", "std", "median", "trimmed_mean(0.1)"])
def test_row_does_not_depend_on_other_groups(statistic, rng):
    sizes = [30, 30, 5, 5, 20_000, 20_000]
    x = np.concatenate([rng.normal(size=20_070), rng.integers(0, 3, 20_000)])
    frame = pl.DataFrame({"key": np.arange(6).repeat(sizes), "x": x})
    options = {"by": "key", "rng": 0, "n_resamples": 999}
    expected = pl.concat(
        fr.table(group, "x", statistic, **options) for group in frame.partition_by("key")
    )
    assert_allclose(
        fr.table(frame, "x", statistic, **options)[NUMERIC_COLUMNS],
        expected[NUMERIC_COLUMNS],
        rtol=1e-9,
    )


def test_default_columns_are_the_unused_numeric_columns(frame):
    frame = frame.assign(
        won=frame.views > 4, gaps=pd.Series([True, None] * 300, frame.index, dtype=object)
    )
    assert list(fr.table(frame, by="day", clusters="user").column[:4]) == [
        "ms",
        "views",
        "won",
        "gaps",
    ]
    assert list(fr.table(frame[["ms", "views"]], statistics=["top_eigenvalue", "mean"]).column) == [
        "ms",
        "views",
        "ms,views",
    ]
    assert list(fr.table(pd.DataFrame(np.eye(12)[:, :2])).column) == ["0", "1"]


def test_keys_keep_their_type_and_order(frame):
    frame["site"] = pd.Categorical(frame.site, ["c", "unused", "a", "b"])
    frame["day"] = pd.to_datetime(frame.day, unit="D", utc=True)
    frame["id"] = pd.Series([2**62, 2**62 + 1, None] * 200, frame.index, dtype="Int64")
    result = fr.table(frame, "ms", by=["site", "day"], n_resamples=99)
    assert list(result.site[::2]) == ["c", "a", "b"]
    assert (result.dtypes[:2] == frame.dtypes[:2]).all()
    for convert in FRAME_CONVERTERS.values():
        assert len(fr.table(convert(frame), "ms", by="id", n_resamples=99)) == 3


def test_key_that_collides_with_an_output_column_is_renamed(frame):
    assert list(
        fr.table(frame.rename(columns={"site": "method"}), "ms", by="method").method_key
    ) == list("abc")


def test_empty_frame_gives_no_groups_or_one_unusable_row(convert_frame, frame):
    assert len(fr.table(convert_frame(frame[:0]), "ms", by="site")) == 0
    assert list(to_pandas(fr.table(convert_frame(frame[:0]), "ms"))["flags"]) == ["unusable"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "MS"}, "Did you mean 'ms'"),
        ({"columns": "site"}, "'site' must hold real numbers"),
        ({"columns": ("ms", "views")}, "one by one"),
        ({"columns": ["ms", "views"], "statistics": "ratio"}, "name them together"),
        ({"compare": "arm"}, "both compare"),
        ({"compare": "arm", "control": "Old"}, "Did you mean 'old'"),
        ({"by": "arm", "compare": "arm", "control": "old"}, "twice"),
        ({"nan_policy": "raise"}, "'ms' has .* missing"),
        ({"clusters": [1, 2]}, "a column's name"),
        ({"counts": "ms"}, "counts"),
        ({"statistics": "max"}, "subsample"),
        ({"frame": np.eye(3)}, "data frame"),
        ({"frame": pl.LazyFrame({"a": [1]})}, "collect"),
    ],
)
def test_invalid_input_is_rejected(options, message, frame):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.table(**{"frame": frame} | options)


@pytest.mark.parametrize("sizes", [(40, 5), (5, 40, 40), (9, 30, 9, 30, 30)])
def test_cohens_d_of_an_arm_ignores_the_other_arms(sizes, rng):
    arms = np.arange(1 + len(sizes)).repeat([40, *sizes])
    frame = pd.DataFrame({"arm": arms, "x": rng.lognormal(0, 1.5, len(arms)) + 9 * arms})
    options = {"compare": "arm", "control": 0, "contrast": "cohens_d", "rng": 0}
    expected = [fr.table(frame[np.isin(arms, [0, arm])], **options) for arm in set(arms) - {0}]
    endpoints = ["low", "high"]
    assert_allclose(fr.table(frame, **options)[endpoints], pd.concat(expected)[endpoints])


def test_group_with_counts_does_not_depend_on_other_groups(rng):
    counts = np.append(rng.integers(1, 3, 30), rng.integers(1, 90, 30))
    frame = pd.DataFrame({"g": np.arange(60) // 30, "x": rng.normal(size=60), "c": counts})
    actual, expected = (fr.table(x, "x", by="g", counts="c", rng=0) for x in (frame, frame[:30]))
    assert actual.standard_error[0] == pytest.approx(expected.standard_error[0], rel=1e-9)


def test_arms_that_never_share_a_group_are_rejected():
    key = np.arange(3000).repeat(4)
    frame = pd.DataFrame({"key": key, "arm": np.where(np.arange(12_000) % 2, key, -1), "v": 1.0})
    for data in frame, dd.from_pandas(frame, 2):
        with pytest.raises(ValueError, match="own labels"):
            fr.table(data, "v", by="key", compare="arm", control=-1)


def test_shared_control_is_resampled_once(rng, spy):
    arms = np.arange(300).repeat([5000, *rng.integers(20, 60, 299)])
    calls = spy(*RESAMPLE_MOMENTS)
    x = rng.normal(size=len(arms))
    actual = fr.table(
        pd.DataFrame({"arm": arms, "x": x}), compare="arm", control=0, n_resamples=999, rng=0
    ).iloc[7]
    row_counts = [arguments[0].sample.design.row_count for arguments, _ in calls]
    assert row_counts.count(5000) == 1
    expected = fr.compare(x[arms == 8], x[arms == 0], n_resamples=999, rng=0)
    assert (actual.low, actual.high, actual.p_value) == pytest.approx(
        (expected.low, expected.high, expected.pvalue())
    )
