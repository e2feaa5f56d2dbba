"""Dialects of delimited text files."""

import json

import pytest

from tests.support.cli import BY_KEY, CLEAN_CSV, ROWS, assert_rejected, parse_rows

CSV_VARIANTS = {
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r", 5),
    "empty rows": "\n" + CLEAN_CSV.replace("\n", "\n\n,\n  \n"),
    "header case": CLEAN_CSV.replace("key,ms", "Key, MS "),
    "padding": CLEAN_CSV.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN_CSV.splitlines()),
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "no last newline": CLEAN_CSV.strip(),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_result(variant, run_cli):
    assert parse_rows(run_cli(CSV_VARIANTS[variant], *BY_KEY)) == parse_rows(
        run_cli(CLEAN_CSV, *BY_KEY)
    )


AMBIGUOUS_FILES = {
    "decimal comma": (CLEAN_CSV.replace(",", ";").replace(".", ","), ["--decimal", ","]),
    "thousands": (CLEAN_CSV.replace(",", ";").replace(";1", ";1,"), ["--thousands", ","]),
    "title": ("Timings of March\n\n" + CLEAN_CSV, ["--skip-rows", "2"]),
    "padded title": ("Timings,\n" + CLEAN_CSV, ["--skip-rows", "1"]),
    "comment above JSON Lines": (
        "# March\n" + "".join(json.dumps({"key": key, "ms": ms}) + "\n" for key, ms in ROWS),
        ["--skip-rows", "1"],
    ),
    "total": (CLEAN_CSV + "Total,36180\n\n", ["--skip-footer", "1"]),
    "notes": (CLEAN_CSV + "\nSource: us\nAll rights reserved\n", ["--skip-footer", "2"]),
    "utf-16": (CLEAN_CSV.encode("utf-16"), ["--encoding", "utf-16"]),
    "latin": (CLEAN_CSV.replace("\n", ",é\n").encode("cp1252"), ["--encoding", "cp1252"]),
}


@pytest.mark.parametrize("variant", AMBIGUOUS_FILES)
def test_ambiguous_file_error_names_the_required_flag(variant, run_cli):
    content, flags = AMBIGUOUS_FILES[variant]
    assert_rejected(run_cli(content, *BY_KEY), flags[0])
    assert parse_rows(run_cli(content, *BY_KEY, *flags)) == parse_rows(run_cli(CLEAN_CSV, *BY_KEY))


def test_keys_that_differ_only_in_case_are_reported(run_cli):
    assert "both 'NA' and 'na'" in run_cli(CLEAN_CSV + "na,1\n", *BY_KEY)[2]


def test_single_column_file_is_parsed_or_rejected(run_cli):
    assert parse_rows(run_cli("x\n1\n\n \n5\n", "--format", "json"))[0]["n_missing"] == 0
    assert_rejected(run_cli("x\n1,5\n2,5\n4\n"), "--decimal")
    assert (
        parse_rows(run_cli("x\n1,5\n2,5\n5\n", "--decimal", ",", "--format", "json"))[0]["estimate"]
        == 3
    )
    assert_rejected(run_cli("1\n2\n6\n"), "--no-header")
    assert parse_rows(run_cli("1\n2\n6\n", "--no-header", "--format", "json"))[0]["estimate"] == 3


def test_missing_value_markers_are_recognized_and_other_text_is_rejected(run_cli):
    [row] = parse_rows(run_cli("x\n1\nNA\nn/a\nNULL\n#N/A\nnan\n-\n3\n", "--format", "json"))
    assert (row["n"], row["n_missing"], row["estimate"]) == (2, 6, 2)
    long_content = "x,y\n" + "1,2\n3,4\n" * 30_000 + "timeout,5\n"
    assert_rejected(run_cli(long_content), "'timeout'", "60001", "--na")
    assert (
        parse_rows(run_cli(long_content, "--na", "Timeout", "--format", "json"))[0]["n_missing"]
        == 1
    )
    assert_rejected(run_cli("price,x\n$1,1\n$2,2\n$3,4\n"), "'$1'")
