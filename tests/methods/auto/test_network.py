import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from panels import naive_backtest, noisy_panel
from scipy.stats import norm

import conformalforecast as cf
from conformalforecast.methods.auto.historian import NetworkReading
from conformalforecast.methods.auto.network import model, statistics
from conformalforecast.methods.auto.network.features import history_length


def quantiles(past, horizon, season):
    reading = NetworkReading.of(past, np.tile(np.arange(1, horizon + 1), (len(past), 1)), season)
    return reading.quantiles(reading.output)


def test_the_weights_are_small_plain_arrays():
    assert model.WEIGHTS.stat().st_size < 5_000_000
    assert all(np.isfinite(values).all() for values in model.pretrained().values())


@pytest.mark.parametrize("season", [1, 7, 12, 24, 52])
@pytest.mark.parametrize("kind", ["noise", "walk", "trend"])
def test_it_comes_near_the_true_quantiles_of_simple_series(kind, season):
    rng, length, horizon = np.random.default_rng(0), max(history_length(season), 4 * season), 6
    dates, noise = np.arange(length + horizon), rng.normal(size=(300, length + horizon))
    signal = 500 + 10 * np.sin(2 * np.pi * dates / season) + (0.3 * dates if kind == "trend" else 0)
    values = signal + (noise.cumsum(axis=1) if kind == "walk" else noise)
    low, high = np.moveaxis(quantiles(values[:, :length], horizon, season)[..., [1, 7]], -1, 0)
    future = values[:, length:]
    ideal = 2 * norm.ppf(0.95) * (np.sqrt(np.arange(1, horizon + 1)) if kind == "walk" else 1)
    assert ((low <= future) & (future <= high)).mean() > 0.8
    assert np.mean((high - low) / ideal) < 1.4


@given(
    st.lists(st.none() | st.integers(-5, 1000), max_size=60),
    st.sampled_from([1, 2, 7, 12, 24, 52]),
    st.sampled_from([1e-9, 1.0, 1e12]),
)
def test_bands_are_finite_rise_and_depend_on_neither_units_nor_padding(values, season, unit):
    past = np.array([[*values, 3]], dtype=float)
    plain = quantiles(past, 30, season)
    assert np.isfinite(plain).all()
    assert (np.diff(plain) >= 0).all()
    moved = quantiles(statistics.padded(unit * past, 400), 30, season) / unit
    assert_allclose(moved, plain, atol=0.05 * np.ptp(plain) + 1e-3 * np.abs(plain).max())


def test_fading_lines_match_least_squares():
    values = np.random.default_rng(0).normal(size=(1, 40)).cumsum(axis=1).astype("f4")
    values[0, 5:9] = np.nan
    time, known = np.arange(-39, 1), ~np.isnan(values[0])
    slope, end = np.polyfit(time[known], values[0, known], 1, w=np.exp(time[known] / 20))
    assert_allclose(np.ravel(statistics.lines(values, 10))[:2], [end, slope], rtol=1e-3)


def test_a_file_from_another_network_is_refused(tmp_path, monkeypatch):
    cf.AutoConformal().calibrate_frame(naive_backtest(noisy_panel()), "m").save(tmp_path / "state")
    monkeypatch.setattr(model, "checksum", lambda: 0)
    with pytest.raises(cf.UnreadableFile, match="another pretrained network"):
        cf.load(tmp_path / "state")


def test_pretraining_is_seeded_and_learns():
    import torch

    from training.__main__ import initial_weights, loss_of, train
    from training.examples import Examples, mixed_examples

    first, second = train(3), train(3)
    assert {name: w.shape for name, w in first.items()} == {
        n: w.shape for n, w in model.pretrained().items()
    }
    for name in first:
        assert_array_equal(first[name].detach(), second[name].detach())
    examples = mixed_examples(np.random.default_rng(1))
    batch = Examples(*map(torch.from_numpy, examples))
    shipped = {name: torch.from_numpy(values) for name, values in model.pretrained().items()}
    assert (
        loss_of(shipped, batch) < loss_of(first, batch) < loss_of(initial_weights(examples), batch)
    )
