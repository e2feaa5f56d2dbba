"""The block length that block_length="auto" selects."""

import numpy as np
import pytest
from scipy import signal, stats

import fastroot as fr


def select_block_length(data, statistic, **options):
    """Return the automatic block length and the backend."""
    result = fr.bootstrap(
        data,
        statistic,
        block_length="auto",
        method="percentile",
        n_resamples=15,
        warn=False,
        **options,
    )
    return result.block_length, result.backend


def prevent_tracing(function):
    return lambda *arguments: float(str(function(*arguments)))


def generate_persistent_series(rng, row_count):
    """Return a standard normal AR(0.95) series."""
    return signal.lfilter([0.312], [1, -0.95], rng.normal(size=row_count))


def test_block_length_of_a_rank_statistic_ignores_outliers(rng):
    x = np.convolve(rng.normal(size=1000), 0.9 ** np.arange(60), "same")
    x[[100, 500, 900]] = 1e4, -1e4, 1e4
    assert fr.bootstrap(x, "median", block_length="auto").block_length > 15
    assert fr.bootstrap(x, "mean", block_length="auto").block_length < 3


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("mean", lambda x: x.sum() / len(x)),
        ("std", lambda x: x.std()),
        ("p1", lambda x: np.quantile(x, 0.01)),
        ("iqr", stats.iqr),
        ("cvar(0.05)", lambda x: x[x <= np.quantile(x, 0.05)].mean()),
        ("trimmed_mean(0.1)", lambda x: stats.trim_mean(x, 0.1)),
    ],
)
def test_built_in_and_traced_statistics_get_the_same_block_length(name, function, rng):
    noise = rng.normal(size=2000)
    volatile = noise * np.exp(generate_persistent_series(rng, 2000) / 2)
    # Clustered volatility does not change the variance of a location.
    volatile_range = (1, 6) if "mean" in name else (20, 135)
    for x, (min_length, max_length) in (noise, (1, 6)), (volatile, volatile_range):
        built_in_length, _ = select_block_length(x, name)
        assert min_length <= built_in_length <= max_length
        assert select_block_length(x, function) == (pytest.approx(built_in_length, 0.01), "kernel")


def test_weak_persistent_dependence_gets_long_blocks_and_noise_does_not(rng):
    # No autocorrelation is significant at about 0.1, but together they multiply the variance.
    noise = rng.normal(size=(500, 100))
    drift = generate_persistent_series(rng, noise.size).reshape(noise.shape, order="F")
    noise_lengths, drift_lengths = (
        select_block_length(x, "mean", keep_replicates=False)[0]
        for x in (noise, noise + 0.35 * drift)
    )
    assert np.mean(noise_lengths > 6) < 0.15
    assert np.mean(drift_lengths > 15) > 0.5


@pytest.mark.parametrize("row_count", [800, 2500])
def test_dependence_that_only_the_influence_values_show(row_count, rng):
    # Each variable is independent normal noise, but the sign of their product persists.
    x, noise = rng.normal(size=(2, row_count))
    y = np.copysign(noise, x * generate_persistent_series(rng, row_count))

    def compute_correlation(x, y):
        return np.corrcoef(x, y)[0, 1]

    assert select_block_length(np.column_stack([x, y]), "mean")[0] < 6
    expected, _ = select_block_length((x, y), "correlation")
    assert expected > 15
    for function, tolerance, backend in [
        (compute_correlation, 0.01, "kernel"),
        (prevent_tracing(compute_correlation), 0.3, "python"),
    ]:
        actual = select_block_length((x, y), function, paired=True)
        assert actual == (pytest.approx(expected, tolerance), backend)


def test_called_total_of_independent_rows_gets_short_blocks(rng):
    assert select_block_length(rng.normal(100, 1, 2500), prevent_tracing(np.sum))[0] < 15


def test_function_of_labels_gets_its_block_length_from_the_jackknife(rng):
    labels = np.where(generate_persistent_series(rng, 600) > 0, "up", "down")
    assert select_block_length(labels, lambda x: np.mean(x == "up"))[0] > 10


def test_joint_columns_share_the_longest_block_length(rng):
    x = np.column_stack([rng.normal(size=500), rng.normal(size=500).cumsum()])
    separate_lengths = fr.bootstrap(x, block_length="auto", keep_replicates=False).block_length
    assert (
        separate_lengths[0]
        < separate_lengths[1]
        == fr.bootstrap(x, block_length="auto").block_length
    )


def test_many_columns_of_noise_share_short_blocks(rng):
    assert select_block_length(rng.normal(size=(900, 100)), "mean")[0] < 6


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_block_length_does_not_depend_on_the_scale(scale, rng):
    x = rng.normal(size=2000) * np.exp(generate_persistent_series(rng, 2000) / 2)
    assert select_block_length(scale * x, "median") == pytest.approx(
        select_block_length(x, "median")
    )
