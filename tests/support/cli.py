"""Sample data and assertions for the tests of the command line."""

import json

import pandas as pd
import pytest

ROWS = [(key, 1000 + 7.25 * index % 11) for index, key in enumerate(["007", "7", "NA"] * 12)]
FRAME = pd.DataFrame(ROWS, columns=["key", "ms"])
CLEAN_CSV = "key,ms\n" + "".join(f"{key},{ms}\n" for key, ms in ROWS)


def parse_rows(outcome):
    """Assert that (status, stdout, stderr) is a success, and parse stdout as strict JSON."""
    status, output, stderr = outcome
    assert status == 0, stderr
    return json.loads(output, parse_constant=pytest.fail)


def assert_rejected(outcome, *substrings):
    """Assert exit status 2, no output, and one error line that contains all `substrings`."""
    status, output, stderr = outcome
    assert (status, output, stderr.count("\n")) == (2, "", 1), stderr
    assert all(substring in stderr for substring in substrings), stderr


BY_KEY = "-c", "ms", "--by", "key", "--format", "json"
