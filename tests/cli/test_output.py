"""The command line's output formats and output files."""

import csv
import io
import json
from pathlib import Path

import pandas as pd

import fastroot as fr
from tests.support.cli import BY_KEY, CLEAN_CSV, FRAME, assert_rejected, parse_rows


def test_json_output_equals_the_table(run_cli):
    expected = fr.table(FRAME, by="key", rng=1)
    assert parse_rows(run_cli(CLEAN_CSV, *BY_KEY)) == expected.to_dict("records")
    assert run_cli(CLEAN_CSV, *BY_KEY, "--no-warn")[2] == "fastroot: seed 1\n"


def test_output_has_natural_key_order_and_unbounded_endpoints(run_cli):
    rows = parse_rows(
        run_cli(
            "k,x,times\n10,1,20\n10,3,20\n2,1,1\n",
            "--by",
            "k",
            "--counts",
            "times",
            "-s",
            "p99",
            "--format",
            "json",
        )
    )
    assert [(row["k"], row["high"]) for row in rows] == [("2", None), ("10", "inf")]


def test_special_characters_in_names_and_keys_are_escaped(run_cli):
    column = "x\"); DROP TABLE t; --'"
    name = "it's [a]*.csv"
    Path("it's a decoy.csv").write_text("no\n")
    lines = [
        ["=key", column],
        *([key, index] for index, key in enumerate(["=1+1", r"$\oops$", "-3"] * 3)),
    ]
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    status, output, _ = run_cli(
        text.getvalue(),
        f"--column={column}",
        "--by",
        "=key",
        "--na",
        "'); --",
        "--format",
        "csv",
        "--plot",
        "p.svg",
        name=name,
    )
    assert status == 0
    assert [row[:2] for row in csv.reader(io.StringIO(output))] == [
        ["'=key", "column"],
        ["-3", column],
        [r"$\oops$", column],
        ["'=1+1", column],
    ]
    pd.DataFrame({column: [1, 2, 6]}).to_parquet("values.parquet")
    assert (
        parse_rows(
            run_cli(Path("values.parquet").read_bytes(), "--format", "json", name="*.parquet")
        )[0]["n"]
        == 3
    )


def test_failed_run_leaves_existing_files_unchanged(run_cli):
    assert run_cli(CLEAN_CSV, "-c", "ms", "-o", "out.json")[:2] == (0, "")
    previous_output = Path("out.json").read_text()
    assert json.loads(previous_output)[0]["n"] == 36
    assert_rejected(run_cli(CLEAN_CSV, "-c", "nope", "-o", "out.json"), "nope")
    assert_rejected(run_cli(CLEAN_CSV, "-o", "out.json", "--plot", "nowhere/p.png"), "directory")
    Path("link.csv").symlink_to("data.csv")
    assert_rejected(run_cli(CLEAN_CSV, "-o", "link.csv"), "is an input")
    assert (Path("out.json").read_text(), Path("data.csv").read_text()) == (
        previous_output,
        CLEAN_CSV,
    )
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "link.csv", "out.json"]


def test_markdown_output_escapes_labels(run_cli):
    output = run_cli(
        'k,x\n"a|<b>*[c](d)_",1\n"a|<b>*[c](d)_",2\n', "--by", "k", "--format", "markdown"
    )[1]
    assert r"a\|\<b\>\*\[c\](d)\_ " in output
