"""Plots of results and tables."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr


def test_result_plot_shows_estimates_endpoints_and_labels(rng):
    single = fr.bootstrap(rng.normal(size=50), alternative="less")
    assert {line.get_xdata()[0] for line in single.plot().lines} == {single.estimate, single.high}
    batch = fr.bootstrap(pd.DataFrame(rng.normal(size=(50, 2)), columns=[r"$\oops$", "long " * 30]))
    ax = batch.plot(plt.subplots()[1])
    ax.figure.canvas.draw()
    assert [len(label.get_text()) for label in ax.get_yticklabels()] == [7, 48]
    assert_allclose(
        [segment[:, 0] for segment in ax.collections[0].get_segments()],
        np.transpose(batch.confidence_interval),
    )
    assert fr.bootstrap([7.0] * 12).plot().patches
    plt.close("all")


def test_ranks_and_pairwise_differences_share_one_axis(rng):
    result = fr.bootstrap(rng.normal([0, 0.1, 2], size=(50, 3)), n_resamples=500, rng=0)
    for derived in result.ranks(), result.ranks().to_frame(), result.pairwise():
        [ax] = fr.plot(derived).axes
        assert len(ax.get_yticklabels()) == 3
    plt.close("all")


def test_long_tick_labels_are_complete_and_inside_the_figure(rng):
    columns = {
        "column": "x",
        "statistic": "mean",
        "estimate": [9.7e5],
        "low": 9.5e5,
        "high": 9.98e5,
    }
    figure = fr.plot(pd.DataFrame(columns))
    figure.canvas.draw()
    [last_label] = [
        label for label in figure.axes[0].get_xticklabels() if label.get_text() == "1,000,000"
    ]
    assert last_label.get_window_extent().x1 < figure.bbox.x1 - 5
    ax = fr.bootstrap(rng.normal(1e6, 30, 50)).plot()
    assert "1,000,000" in [label.get_text() for label in ax.get_xticklabels()]
    plt.close("all")


@pytest.mark.parametrize(
    ("contrast", "null_value", "panel_count"),
    [("lift", 0, 1), ("ratio", 1, 1), ("difference", 0, 4)],
)
def test_table_plot_marks_the_null_value_and_unbounded_endpoints(
    contrast, null_value, panel_count, rng
):
    frame = pd.DataFrame(
        {
            r"$\oops$": rng.lognormal(size=200),
            "b": 1e6 * rng.lognormal(size=200),
            "arm": np.arange(200) % 2,
        }
    )
    figure = fr.plot(
        fr.table(frame, None, ["mean", "p99"], compare="arm", control=0, contrast=contrast)
    )
    figure.canvas.draw()
    ax = figure.axes[-1]
    assert len(figure.axes) == panel_count
    assert {"D", ">"} <= {line.get_marker() for line in ax.lines}
    assert [null_value, null_value] in [list(line.get_xdata()) for line in ax.lines]
    assert all(
        label.get_text().endswith("%") == (contrast == "lift") for label in ax.get_xticklabels()
    )
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))
    plt.close(figure)


@pytest.mark.parametrize("digits", [2, 20])
@pytest.mark.parametrize("contrast", ["difference", "ratio", "lift", "cohens_d"])
def test_plot_title_names_the_contrast_of_a_rounded_table(contrast, digits, rng):
    frame = pd.DataFrame({"arm": np.arange(90) % 3, "x": rng.normal(9 + np.arange(90) % 3, 2)})
    table = fr.table(frame, "x", compare="arm", control=0, contrast=contrast, n_resamples=500)
    assert fr.plot(table.round(digits)).get_suptitle().lower().startswith(contrast[:4])
