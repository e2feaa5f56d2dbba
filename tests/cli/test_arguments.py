"""The command line's arguments and error messages."""

import csv
import io
import subprocess
import sys

import pytest

import fastroot as fr
from tests.support.cli import CLEAN_CSV, FRAME, assert_rejected, parse_rows

LABELS_CSV = "id,y,guess,score\n1,cat,cat,0.2\n2,dog,cat,0.4\n3,dog,dog,0.9\n"


def test_default_columns_report_skipped_columns(run_cli):
    outcome = run_cli(
        "day,name,won,x\n2024-01-02,ann,true,1\n2024-01-03,bo,FALSE,2\n", "--format", "json"
    )
    assert [row["column"] for row in parse_rows(outcome)] == ["won", "x"]
    assert "'day', 'name'" in outcome[2]


def test_comma_separated_columns_form_one_input(run_cli):
    content = 'a,b,"a,c"\n' + "".join(f"{index},{index * index},1\n" for index in range(1, 20))
    rows = parse_rows(
        run_cli(content, "-c", "a,b", "-c", "a,c", "-s", "ratio", "-s", "mean", "--format", "json")
    )
    assert [(row["column"], row["statistic"]) for row in rows] == [
        ("a,b", "ratio"),
        ("a,c", "mean"),
    ]
    assert (
        parse_rows(run_cli(content, "-s", "top_eigenvalue", "--format", "json"))[0]["column"]
        == "a,b,a,c"
    )


def test_comma_separated_statistics_are_split(run_cli):
    names = "accuracy,f1(average=binary, pos_label=dog)"
    rows = parse_rows(
        run_cli(LABELS_CSV, "-c", "y,guess", "-s", names, "-s", "mcc", "--format", "json")
    )
    assert [row["statistic"] for row in rows] == ["accuracy", "f1(pos_label=dog)", "mcc"]


@pytest.mark.slow
def test_module_reads_standard_input():
    command = [sys.executable, "-P", "-m", "fastroot", "-", "-c", "ms", "--format", "csv"]
    output = subprocess.check_output(command, input=CLEAN_CSV, text=True)
    assert next(csv.DictReader(io.StringIO(output)))["n"] == "36"


@pytest.mark.slow
def test_help_does_not_import_numba():
    code = (
        "import sys; sys.modules['numba'] = None; from fastroot.cli import main; main(['--help'])"
    )
    assert "examples:" in subprocess.check_output([sys.executable, "-P", "-c", code], text=True)


@pytest.mark.parametrize(
    "flags",
    [
        ["--clusters", "key"],
        ["--strata", "key"],
        ["--block-length", "auto"],
        ["--alternative", "less"],
        ["--method", "BCa"],
        ["--confidence-level", "0.5"],
    ],
)
def test_flags_are_passed_to_table(flags, run_cli):
    flag, text = flags
    value = float(text) if text[0].isdigit() else text
    expected = fr.table(FRAME, "ms", rng=1, **{flag[2:].replace("-", "_"): value})
    assert (
        parse_rows(run_cli(CLEAN_CSV, "-c", "ms", "--format", "json", *flags))[0]["high"]
        == expected.high[0]
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN_CSV, ["-s", "meen"], "Did you mean"),
        (CLEAN_CSV, ["--confidence-level", "95"], "0.95"),
        (CLEAN_CSV, ["--n-resamples", "many"], "--n-resamples"),
        (CLEAN_CSV, ["absent.csv"], "absent.csv: No such file"),
        (CLEAN_CSV, ["--compare", "key", "--control", "8"], "'007'"),
        (CLEAN_CSV, ["--plot", "p.txt"], ".png"),
        (CLEAN_CSV, ["--rng", "0"], "Pass --seed"),
        (CLEAN_CSV, ["--seed", "-1"], "--seed must"),
        (CLEAN_CSV, ["--compare", "key"], "--control"),
        (CLEAN_CSV, ["--by", "key,ms"], "repeat --by"),
        (CLEAN_CSV, ["-o", "out.jsonl"], "cannot write"),
        (CLEAN_CSV, ["--skip-rows", "9" * 15], "empty"),
        (LABELS_CSV, ["-s", "accuracy"], "-c label,prediction"),
        (LABELS_CSV, ["-s", "f1", "-c", "y,guess"], 'Pass -s "f1(pos_label=dog)"'),
        (LABELS_CSV, ["-s", "auc", "-c", "y,score"], "0 and 1, or true and false"),
        (LABELS_CSV, ["-s", "auc", "-c", "id,score"], "0 and 1, or true and false"),
        (LABELS_CSV, ["-c", "id,score"], "repeat -c"),
        ("", [], "empty"),
        ("a,b\n", [], "no rows"),
        ("a,b\n1,2\n3\n", [], "line 3"),
        ("a,a\n1,2\n3,4\n", [], "2 columns named"),
        ("a\nx\ny\n", [], "no numeric column"),
        (b"PAR1\0and nothing more", [], "cannot be read"),
    ],
)
def test_invalid_usage_prints_one_error_line(content, options, message, run_cli):
    assert_rejected(run_cli(content, *options), message)


def test_error_messages_name_command_line_flags(run_cli):
    assert_rejected(run_cli(CLEAN_CSV, "-c", "ms", "-s", "min"), "-s p5")
    assert_rejected(run_cli("x\n1\nNA\n2\n", "--nan-policy", "raise"), "--nan-policy omit")
