"""The examples in the docs, the docstrings and `examples/` run, and print what they show."""

import doctest
import glob
import importlib
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastroot as fr
from fastroot import cli
from fastroot.inference.messages import FLAG_MASKS
from fastroot.statistics.lookup import (
    STATISTICS_BY_NAME,  # Importing `lookup` registers every statistic.
)
from tests.support.benchmarks import write_pytest_runs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_TEXT = "".join(page.read_text() for page in PAGES)
RECIPES = ROOT / "docs" / "recipes.md"
# A code block and its optional output block. `bash` blocks need other programs, and are not run.
EXAMPLE = re.compile(r"```(python|sh)\n((?s:.*?))```\n(?:\n```text\n((?s:.*?))```)?")


@pytest.fixture
def scratch_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    original_statistics = dict(STATISTICS_BY_NAME)
    plt.switch_backend("agg")
    yield
    plt.close("all")
    STATISTICS_BY_NAME.clear()
    STATISTICS_BY_NAME.update(original_statistics)


def parse_commands(block):
    lines = block.replace("\\\n", "").splitlines()
    matches = (re.search(r"(?:^|/bin/)fastroot (.*)", line) for line in lines)
    return [shlex.split(command[1], comments=True) for command in matches if command]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```text" in page.read_text()], ids=lambda page: page.name
)
def test_page_examples_print_the_documented_output(page, capsys, scratch_checkout):
    namespace = {"__name__": "example"}
    for language, block, expected in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(block, namespace)
        else:
            status = int("# exits with 1" in block)
            assert all(cli.main(command) == status for command in parse_commands(block))
        actual = capsys.readouterr().out
        assert not expected or actual.split() == expected.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve_and_python_examples_show_output(page):
    text = page.read_text()
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), f"{link}#{anchor}"
    assert "```python" not in text or "```text" in text


def test_every_flag_and_statistic_is_in_the_docs():

    names = [*FLAG_MASKS, *STATISTICS_BY_NAME]
    assert [name for name in names if not re.search(f'[`".]{name}[`"(]', ALL_TEXT)] == []


def test_every_public_name_option_and_field_is_in_the_docs():

    calls = fr.bootstrap, fr.compare, fr.subsample, fr.table
    names = [name for call in calls for name in inspect.signature(call).parameters]
    names += [*fr.__all__, *(name for name in dir(fr.Result) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"[`.( ]{name}[`(=,]", ALL_TEXT)] == []


def test_recipes_are_short():
    _data, *recipes = re.findall(r"```(?:python|bash)\n(.*?)```", RECIPES.read_text(), re.DOTALL)
    assert max(len(recipe.splitlines()) for recipe in recipes) <= 6


@pytest.mark.parametrize(("slowdown", "status"), [(1.0, 0), (1.2, 1)])
def test_gate_recipe_sets_the_exit_status(slowdown, status, scratch_checkout):
    for side, factor in ("old", 1.0), ("new", slowdown):
        Path(side).mkdir()
        write_pytest_runs(f"{side}/", {"build": [factor * (1 + run / 1000) for run in range(5)]})
    [command] = parse_commands(re.search(r"```bash\n(.*?)```", RECIPES.read_text(), re.DOTALL)[1])
    arguments = [path for argument in command for path in glob.glob(argument) or [argument]]
    assert cli.main(arguments) == status


@pytest.mark.parametrize("module", ["fastroot", "fastroot.api.arrays", "fastroot.api.subsampling"])
def test_docstring_examples_pass(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > failed == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "contains_zero"),
    [("ab_test", [False, False]), ("p99_latency", [True, False]), ("paired_auc", [False])],
)
def test_example_scripts_detect_the_simulated_effects(script, contains_zero, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"))
    endpoints = re.findall(r"\[(\S+?)%?, (\S+?)%?\]", capsys.readouterr().out)
    assert [float(low) < 0 < float(high) for low, high in endpoints] == contains_zero
