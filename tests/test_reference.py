"""Public data sets, against intervals from R's boot and SciPy, and block lengths from arch."""

import json

import numpy as np
import pytest
from arch.bootstrap import optimal_block_length

import fastroot as fr
from fastroot.cli import main
from fastroot.execution.block_lengths import estimate_block_length


@pytest.mark.slow
def test_intervals_match_published_references(load_dataset):
    mouse = load_dataset("mouse").groupby("group").days
    samples = {
        "aircondit": [load_dataset("aircondit").hours],
        "city": [load_dataset("city")[["x", "u"]]],
        "law": [load_dataset("law")],
        "mouse": [mouse.get_group("treatment"), mouse.get_group("control")],
        "scor": [load_dataset("scor")],
        "spatial": [load_dataset("spatial").A],
    }
    reference = load_dataset("reference")
    assert set(reference.data) == set(samples)
    for row in reference.itertuples():
        call = fr.compare if row.data == "mouse" else fr.bootstrap
        result = call(
            *samples[row.data],
            row.statistic.split()[0],
            method=row.method,
            n_resamples=200_000,
            rng=0,
        )
        assert result.estimate == pytest.approx(row.estimate, rel=1e-7), row
        assert result.standard_error == pytest.approx(row.standard_error, rel=0.015), row
        assert result.low == pytest.approx(row.low, abs=6 * row.mcse_low + 1e-9), row
        assert result.high == pytest.approx(row.high, abs=6 * row.mcse_high + 1e-9), row


def test_command_line_matches_the_verizon_reference(reference_directory, capsys):
    command = [
        str(reference_directory / "verizon.csv"),
        "-c",
        "Time",
        "--by",
        "Group",
        "--format",
        "json",
        "--seed",
        "0",
        "--n-resamples",
        "100000",
    ]
    for method, expected in ("percentile", (7.723, 9.127)), ("studentized", (7.768, 9.185)):
        assert main([*command, "--method", method]) == 0
        row = json.loads(capsys.readouterr().out)[1]
        assert (row["Group"], round(row["estimate"], 4)) == ("ILEC", 8.4116)
        assert (row["low"], row["high"]) == pytest.approx(expected, abs=0.02)


def test_block_length_matches_arch(load_dataset, rng):
    lynx = load_dataset("lynx").trappings.to_numpy(float)
    for series in lynx, np.convolve(rng.normal(size=3000), 0.7 ** np.arange(30)):
        expected = optimal_block_length(series).stationary.item()
        assert estimate_block_length(series) == pytest.approx(expected, rel=1e-6)
        # Other series and the coarser time scale can only lengthen the blocks.
        assert 0.999 < fr.bootstrap(series, block_length="auto").block_length / expected < 2


def test_clusters_widen_the_sleep_study_interval(load_dataset):
    study = load_dataset("sleepstudy")
    by_subject, by_row = (
        np.diff(fr.bootstrap(study.Reaction, clusters=clusters, rng=0).confidence_interval)
        for clusters in (study.Subject, None)
    )
    assert by_subject > 2 * by_row
