"""The `rng` and `progress` options."""

import numpy as np
import pytest

import fastroot as fr


def test_progress_bar_is_shown_only_on_request(capsys, rng):
    x = rng.normal(size=500)
    fr.bootstrap(x)
    assert capsys.readouterr() == ("", "")
    fr.bootstrap(x, progress=True)
    assert "resampling" in capsys.readouterr().err


@pytest.mark.parametrize(
    "seed",
    [None, 2**100, np.int32(4), np.random.SeedSequence(1).spawn(2)[1], np.random.default_rng(1)],
)
def test_reported_seed_reproduces_the_replicates(seed, rng):
    x = rng.lognormal(size=40)
    result = fr.bootstrap(x, rng=seed)
    assert (fr.bootstrap(x, rng=result.seed).replicates == result.replicates).all()


def test_different_seeds_give_distinct_replicates(rng):
    x = rng.lognormal(size=40)
    generator = np.random.default_rng(0)
    seeds = [1, 2, *np.random.SeedSequence(1).spawn(2), generator, generator]
    replicates = np.concatenate(
        [fr.bootstrap(x, rng=seed, n_resamples=999).replicates for seed in seeds]
    )
    assert len(np.unique(replicates)) == len(replicates)
