"""File formats, compression and partitioned directories."""

import decimal
import json
from compression import bz2, gzip, lzma, zstd
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cli import BY_KEY, CLEAN_CSV, FRAME, ROWS, assert_rejected, parse_rows

CSV_BYTES = CLEAN_CSV.encode()


def write_to_bytes(write):
    sink = pa.BufferOutputStream()
    write(sink)
    return sink.getvalue().to_pybytes()


def build_parquet(**columns):
    return write_to_bytes(lambda sink: pq.write_table(pa.table(columns), sink))


def build_polars_ipc(key_type):
    return pl.from_pandas(FRAME).cast({"key": key_type}).write_ipc(None).getvalue()


FORMAT_VARIANTS = {
    "bz2": bz2.compress(CSV_BYTES),
    "xz": lzma.compress(CSV_BYTES),
    "zstd": zstd.compress(CSV_BYTES),
    "zstd with a skippable frame": b"\x50\x2a\x4d\x18" + bytes(4) + zstd.compress(CSV_BYTES),
    "zstd records": zstd.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "polars categorical": build_polars_ipc(pl.Categorical),
    "polars enum": build_polars_ipc(pl.Enum(["NA", "7", "007"])),
    "feather": write_to_bytes(FRAME.to_feather),
    "records": FRAME.to_json(orient="records", indent=2),
    "lines": "\ufeff" + FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"),
    "numbers as text": FRAME.astype(str).to_json(orient="records"),
    "a huge cell": CLEAN_CSV.replace("\n", ",\n")
    .replace("ms,\n", "ms,note\n")
    .replace(",\n", "," + "x" * 3_000_000 + "\n", 1),
    "a header like Parquet's": "".join(f"PAR1,{line}\n" for line in CLEAN_CSV.splitlines()),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_other_formats_give_the_same_result(variant, run_cli):
    assert parse_rows(run_cli(FORMAT_VARIANTS[variant], *BY_KEY, name="data")) == parse_rows(
        run_cli(CLEAN_CSV, *BY_KEY)
    )


@pytest.mark.parametrize(
    "keys",
    [
        ["007", "7", None],
        ["a/b", "c=d", "e f"],
        [1, 2, 2**40],
        [0.5, 1.0, 1.5],
        [True, False, None],
        [date(2024, 1, day) for day in (1, 2, 3)],
    ],
    ids=str,
)
def test_polars_partitions_equal_one_file(keys, run_cli, run_main):
    frame = pl.DataFrame({"key": keys * 12, "ms": FRAME.ms.to_numpy()})
    frame.write_parquet("parts", partition_by="key")
    expected = parse_rows(run_cli(build_parquet(**frame.to_dict(as_series=False)), *BY_KEY))
    assert parse_rows(run_main("parts", "--seed", "1", *BY_KEY)) == expected


def test_partition_keys_keep_leading_zeros(run_cli, run_main):
    frame = FRAME[FRAME.key != "NA"]
    frame.to_parquet("parts", partition_cols=["key"], index=False)
    expected = parse_rows(run_cli(frame.to_csv(index=False), *BY_KEY))
    assert parse_rows(run_main("parts", "--seed", "1", *BY_KEY)) == expected


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("time_zone", ["Asia/Tokyo", "America/New_York", None])
def test_timestamp_keys_keep_their_time_zone(time_zone, unit, run_cli):
    timestamps = pd.date_range("2024-01-01", periods=2, tz=time_zone, unit=unit)
    frame = FRAME.assign(key=timestamps.repeat(18))
    expected = list(map(str, timestamps))
    assert [row["key"] for row in parse_rows(run_cli(frame.to_parquet(), *BY_KEY))] == expected
    other_keys = frame.key.dt.as_unit("us")
    frame.assign(key=other_keys.dt.tz_convert("UTC") if time_zone else other_keys).to_parquet(
        "other"
    )
    rows = parse_rows(run_cli(frame.to_parquet(), "other", *BY_KEY))
    assert [(row["key"], row["n"]) for row in rows] == [(key, 36) for key in expected]


def test_nested_json_fields_are_columns(run_cli):
    records = [{"data": {"value": ms, "tags": {"key": key}}} for key, ms in ROWS]
    content = "\n".join(map(json.dumps, records))
    rows = parse_rows(run_cli(content, "--by", "data.tags.key", "--format", "json"))
    assert [(row["data.tags.key"], row["column"], row["low"]) for row in rows] == [
        (row["key"], "data.value", row["low"]) for row in parse_rows(run_cli(CLEAN_CSV, *BY_KEY))
    ]


@pytest.mark.parametrize("content", ['[{"ms": 6}]', '[{"ms": 6, "tags": []}]', '{"ms": 6}\n'])
def test_one_json_record_is_one_row(content, run_cli):
    Path("other.csv").write_text("ms\n1\n2\n")
    [row] = parse_rows(run_cli(content, "other.csv", "-c", "ms", "--format", "json"))
    assert (row["n"], row["estimate"]) == (3, 3)


def test_directory_of_partitions_is_read(run_main):
    FRAME.assign(day=np.arange(36) // 12).to_parquet("parts", partition_cols=["day"])
    Path("parts/_SUCCESS").touch()
    rows = parse_rows(run_main("parts", "-c", "ms", "--by", "day", "--format", "json"))
    assert [(row["day"], row["n"]) for row in rows] == [(0, 12), (1, 12), (2, 12)]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (build_parquet(t=[1, 2], T=[5, 7]), ["-c", "T"], 6),
        *(
            (
                build_parquet(
                    x=pa.array([10**6, 2 * 10**6], pa.duration("us")).cast(pa.duration(unit))
                ),
                [],
                1.5,
            )
            for unit in ("ns", "us", "ms")
        ),
        (build_parquet(x=np.array([1, 2, -999.9], np.float32)), ["--na=-999.9"], 1.5),
        (
            build_parquet(x=pa.array([decimal.Decimal("1.125")] * 2, pa.decimal256(50, 3))),
            [],
            1.125,
        ),
        ("g;v\na;1.200\na;950\nb;2.400\nb;800\n", ["--decimal", ",", "--thousands", "."], 1337.5),
        ("g;v\na;1.200\na;2\n", ["--decimal", "."], 1.6),
        ("x\n−1.5\n2.5\n", [], 0.5),
        ("day,spend\n1.03.2024,210\n2.03.2024,180\n", [], 195),
        ('id,q\nName,"How\nold?"\ntext,years\na,30\nb,40\n', ["--skip-after-header", "2"], 35),
        (
            "arm,x\nFalse,1\nFalse,3\nTrue,5\nTrue,7\n",
            ["--compare", "arm", "--control", "false"],
            4,
        ),
        ("kind,x\ntotal,5\nparse,2\ntotal,6\nparse,1\ntotal,1\n", [], 3),
        ("y,guess\ncat,cat\ndog,cat\nNA,dog\n", ["-c", "y,guess", "-s", "accuracy"], 0.5),
        ("[1,2,3,4]", [], 2.5),
        ("[\n -1.5,\n null,\n 2.5e0\n]\n", ["-c", "column1"], 0.5),
        (json.dumps([1, 2] * 2000), [], 1.5),
        ("[ms]\n1\n2\n", [], 1.5),
        (
            "Títle\r\nx,y\r\n1,1\r\n2,1".encode("utf-16"),
            ["--skip-rows=1", "--encoding=utf-16"],
            1.5,
        ),
        ('[{"a": {"b/c": {"~d": 1}}}, {"a": null}, {"a": {"b/c": {"~d": 2}}}]', [], 1.5),
        ('[{"ms": 1, "http": {"ETag": "a"}}, {"ms": 2, "http": {"etag": "b"}}]', ["-c", "ms"], 1.5),
        (build_parquet(a=[{"b": {"c": 1}}, None, {"b": {"c": 2}}]), ["-c", "a.b.c"], 1.5),
        ("x,w\n1,1\n5,3\n", ["--weights", "w"], 4),
        ('{"a": 1, "b": {"c": 2}}\n{"a": null}\n{"b": 1, "a": 4}\n', ["-c", "a"], 2.5),
    ],
    ids=lambda value: None if isinstance(value, list | float | int) else str(value[:12]),
)
def test_file_content_gives_the_expected_estimate(content, options, expected, run_cli):
    assert parse_rows(run_cli(content, *options, "--format", "json"))[0][
        "estimate"
    ] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2024-01-01,1000\n2024-01-02,20\n2024-01-03,30\n", "--no-header"),
        ("g;v\na;1.200\na;950\nb;2.400\nb;800\n", "--thousands"),
        ("x,g\n1,a\n2,b\n4,c\n7,Total\n", "--skip-footer 1"),
        ("g,x\na,1\nb,2\nc,4\nTotal (3 rows),7\n", "--skip-footer 1"),
        ("g,x\na,1\nb,2\nc,4\nTotal,7\nAverage,2.33\n", "--skip-footer 2"),
        ("g,x\na,1\nb,2\nc,4\n,7\n", "--skip-footer 1"),
        ("g,x\na,1\na,2\nTotal,3\nb,4\nb,5\nTotal,9\n", "subtotals"),
        ("g,x\na,1\nSubtotal,1\nb,4\nb,5\n", "subtotals"),
        ("g,x\na,100.00\nb, -   \nc,50.00\n", "accounting zero"),
        *(
            (f'x\n3\n"{cell}"\n', "plain numbers")
            for cell in ("$1,200.50", "12%", "(20.00)", "45.6 ms")
        ),
        ("id,q\nName,Age\ntext,years\na,30\nb,40\nc,50\n", "--skip-after-header 2"),
        (gzip.compress(CSV_BYTES)[:40] + bytes(40), "damaged"),
        (zstd.compress(CSV_BYTES)[:40], "truncated"),
        (zstd.compress(CSV_BYTES)[:4] + b"\xff" * 40, "damaged"),
        ('{"unit": "ms", "times": [1, 2]}', "list of records"),
        (FRAME.to_json(), "list of records"),
        ("[{}, {}]", "empty records"),
        ('[{"a": 1, "a": 2}, {"a": 3}]', "repeats the name 'a'"),
        ('[{"a": {"ms": 1}}, {"a": {"MS": 2}}]', "several ways"),
        ('[{"a": {"ms": 1}}, {"A": {"ms": 2}}]', "several ways"),
        ('[{"a": {"b": 1}, "a.b": 2}, {"a.b": 3}]', "2 columns named 'a.b'"),
        ('{"results": [{"command": "a", "measurements": [{"exit_code": 0}]}]}', "no raw times"),
        (b"\xd0\xcf\x11\xe0" + bytes(40), "Excel"),
        ('[{"ms": 1}, {"MS": 2}]', "several ways"),
        ("[[1, 2], [3, 4]]", "records"),
        ("[1, 2,\n", "truncated"),
        ("[1, 2", "cannot be read"),
        ('[{"a": 1}, {"a": 2},', "truncated"),
        ('[{"a": 1}, {"a": 2}', "cannot be read"),
        ('{"ms": 1}\n{"ms": ', "cannot be read"),
        ('{"benchmarks": [{"name": "a", "stats": {"mean": 1}}]}', "--benchmark-save-data"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_ambiguous_or_damaged_content_is_rejected(content, message, run_cli):
    assert_rejected(run_cli(content), message)


def test_parquet_and_gzip_files_are_combined(run_cli):
    pd.DataFrame(ROWS, columns=["key", "MS"]).eval("MS = MS + 2").to_parquet("after.parquet")
    [row] = parse_rows(
        run_cli(
            gzip.compress(CSV_BYTES),
            "after.parquet",
            "-c",
            "ms",
            "--compare",
            "file",
            "--control",
            "before.csv.gz",
            "--format",
            "json",
            name="before.csv.gz",
        )
    )
    assert (row["file"], row["estimate"]) == ("after.parquet", pytest.approx(2))
    assert (
        parse_rows(run_cli(CLEAN_CSV, "after.parquet", "-c", "ms", "--format", "json"))[0]["n"]
        == 72
    )


SENTINEL_FRAME = pd.DataFrame(
    {"arm": [0.0, 1.0] * 4, "x": [1, 2, -999, 4, 3, -999, 2, 3.0]}, np.arange(8) ** 2
)


@pytest.mark.parametrize(
    "content",
    [
        SENTINEL_FRAME.to_parquet(),
        SENTINEL_FRAME.to_csv(),
        gzip.compress(SENTINEL_FRAME.to_csv().encode()),
    ],
    ids=["parquet", "csv", "gzip"],
)
def test_pandas_index_column_is_skipped(run_cli, content):
    outcome = run_cli(content, "--na", "-999", "--by", "arm", "--format", "json", name="data")
    actual = [(row["column"], row["estimate"], row["n_missing"]) for row in parse_rows(outcome)]
    assert actual == [("x", 2, 1), ("x", 3, 1)]
    assert "row labels" in outcome[2]


def test_nonnumeric_parquet_columns_are_skipped_or_rejected(run_cli):
    content = SENTINEL_FRAME.assign(pairs=[[1, 2]] * 8).to_parquet()
    rows = parse_rows(run_cli(content, "--compare", "arm", "--control", "0", "--format", "json"))
    assert [row["column"] for row in rows] == ["x"]
    assert_rejected(run_cli(content, "-c", "pairs"), "pairs", "not numbers")


def test_files_with_different_schemas_are_combined_or_rejected(run_cli, run_main):
    def run_with_second_file(content, *options):
        Path("second").write_bytes(content)
        return run_main("data.csv", "second", *options)

    assert_rejected(run_cli("arm,x\n0,5\n0,6\n", "-o", "out.parquet"), "cannot write .parquet")
    rows = parse_rows(
        run_with_second_file(SENTINEL_FRAME.to_parquet(), "--by", "arm", "--format", "json")
    )
    assert [(row["arm"], row["n"]) for row in rows] == [("0", 6), ("1", 4)]
    assert_rejected(run_with_second_file(b"arm,x,y\n0,1,2\n"), "'y'", "data.csv does not")
    assert_rejected(run_with_second_file(b"arm,x\n"), "second has no rows")
