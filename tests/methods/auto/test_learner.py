from dataclasses import fields

import numpy as np
import pytest

from conformalforecast.methods.auto import network
from conformalforecast.methods.auto.features import KnownAtOrigin, history_length
from conformalforecast.methods.auto.folds import split
from conformalforecast.methods.auto.learner import band, learn
from conformalforecast.methods.auto.network import QUANTILES

pytestmark = pytest.mark.filterwarnings("error")
SEASON, STEPS = 7, 4


def backtest(count=40, windows=20, seed=0):
    """Series of very different sizes, whose noise a promotion triples."""
    rng = np.random.default_rng(seed)
    known = history_length(SEASON)
    promo = rng.random((count, known + windows + STEPS - 1)) < 0.15
    y = np.exp(rng.normal(3, 2, (count, 1))) * (10 + rng.normal(size=promo.shape) * (1 + 2 * promo))
    y, promo = (
        np.lib.stride_tricks.sliding_window_view(x, known + STEPS, 1).reshape(-1, known + STEPS)
        for x in (y, promo.astype(float))
    )
    past, actual = y[:, :known].copy(), y[:, known:].copy()
    point = np.repeat(past.mean(axis=1, keepdims=True), STEPS, axis=1)
    series, origin = np.divmod(np.arange(len(y)), windows)
    own = point[..., None] + past.std(axis=1)[:, None, None] * [-1, 1]
    inputs = KnownAtOrigin(
        point, past, origin + known, past - point[:, :1], own, promo[:, known:, None]
    )
    return inputs, actual, series, origin


@pytest.fixture(scope="module")
def fitted():
    return learn(*backtest(count=150), SEASON)


def scores(quantiles, actual):
    lower, centre, upper = band(quantiles, 0.9)
    return np.maximum((actual - centre) / (upper - centre), (centre - actual) / (centre - lower))


def test_held_out_scores_calibrate_new_series_on_and_off_promotion(fitted):
    learner, held_out = fitted
    threshold = np.quantile(scores(held_out, backtest(count=150)[1]), 0.9)
    inputs, actual, _, _ = backtest(count=600, seed=1)
    covered = scores(learner.predict(inputs), actual) <= threshold
    promo = inputs.covariates[..., 0] > 0
    assert covered[promo].mean() == pytest.approx(0.9, abs=0.03)
    assert covered[~promo].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("factor", [1.0, 1e-9, 3.7, 1e30])
def test_bands_follow_the_units(factor):
    inputs, actual, series, origin = backtest()
    names = ("point", "past", "errors", "band", "covariates")
    scaled = inputs._replace(**{name: getattr(inputs, name) * factor for name in names})
    expected = learn(inputs, actual, series, origin, SEASON)[1]
    found = learn(scaled, actual * factor, series, origin, SEASON)[1]
    np.testing.assert_allclose(found, expected * factor, rtol=0 if factor == 1 else 1e-9)


def test_a_row_does_not_depend_on_its_batch(fitted):
    inputs = backtest(seed=2)[0]
    inputs.past[::3, -2] = np.nan
    together = fitted[0].predict(inputs)
    for rows in (slice(5, 6), slice(1, None, 3), slice(0)):
        np.testing.assert_allclose(fitted[0].predict(inputs.take(rows)), together[rows], rtol=1e-12)


@pytest.mark.parametrize("value", [0.0, 5.0, np.nan])
@pytest.mark.parametrize("known", [0, 1, 3, 56])
@pytest.mark.parametrize("forecast", [0.0, 5.0])
def test_degenerate_rows_get_finite_ordered_quantiles(fitted, value, known, forecast):
    past, point = np.full((1, known), value), np.full((1, STEPS), forecast)
    own, covariates = np.full((1, STEPS, 2), value), np.full((1, STEPS, 1), np.nan)
    quantiles = fitted[0].predict(
        KnownAtOrigin(point, past, np.array([known]), past, own, covariates)
    )
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) > 0).all()


@pytest.mark.parametrize("part", [None, "past", "errors", "band", "covariates"])
@pytest.mark.parametrize("season", [1, 24])
def test_each_input_works_alone(part, season):
    inputs, actual, series, origin = backtest(count=3)
    actual[:, -1] = np.nan
    inputs = KnownAtOrigin(inputs.point, **({part: getattr(inputs, part)} if part else {}))
    learner, held_out = learn(inputs, actual, series, origin, season)
    assert np.isfinite(held_out).all()
    assert (np.diff(learner.predict(inputs)) > 0).all()


def test_nothing_to_learn_from():
    assert learn(*backtest(count=1, windows=8), SEASON) is None
    inputs, actual, series, origin = backtest()
    assert learn(inputs, inputs.point, series, origin, SEASON) is None
    assert learn(inputs, actual * np.nan, series, origin, SEASON) is None


def test_folds_share_no_series_or_no_dates():
    series, origin = np.divmod(np.arange(600), 30)
    seen = np.ones((600, STEPS), bool)
    fold, allowed = split(series, origin, seen, 4)
    for k, cells in enumerate(allowed):
        assert not set(series[fold == k]) & set(series[cells.any(axis=1)])

    series, origin = np.divmod(np.arange(600), 300)
    target = origin[:, None] + np.arange(1, STEPS + 1)
    fold, allowed = split(series, origin, seen, 4)
    for k, cells in enumerate(allowed):
        assert not set(target[fold == k].flat) & set(target[cells])


def test_bands_nest_and_meet_the_learned_quantiles(fitted):
    quantiles = fitted[1]
    bands = np.array([band(quantiles, level) for level in (0.5, 0.8, 0.9, 0.96, 0.999)])
    np.testing.assert_allclose(bands[1], np.moveaxis(quantiles[..., 1:4], -1, 0))
    np.testing.assert_allclose(bands[3], np.moveaxis(quantiles[..., ::2], -1, 0))
    assert (np.diff(bands[:, 0], axis=0) <= 1e-9).all()
    assert (np.diff(bands[:, 2], axis=0) >= -1e-9).all()


def test_state_is_plain(fitted):
    for field in fields(fitted[0]):
        value = getattr(fitted[0], field.name)
        for item in value if isinstance(value, list) else [value]:
            assert np.asarray(item).dtype.kind in "if"


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    outputs = len(QUANTILES) + 3
    shapes = [(6, 4), (6, 1), (5, 6), (5, 1), (outputs, 5), (outputs, 1), (1, 1)]
    weights = [rng.normal(0, 0.3, (1, *shape)) for shape in shapes]
    x, anchors, y = (rng.normal(size=(1, rows, 9)) for rows in (4, 2, 1))

    def quantiles(w):
        return network.evaluate(w, x[0, :1], x[0, 1:, None], anchors[0, :, None])[0, :, 0]

    weight = 1 / (np.ptp(quantiles(weights), axis=0) / (2 * (len(QUANTILES) - 1)) + 0.02)

    def loss(w):
        miss = y[0] - quantiles(w)
        return np.sum(weight * miss * (QUANTILES[:, None] - (miss < 0)))

    for i, gradient in enumerate(network.gradients(weights, x, anchors, y)):
        nudge = 1e-7 * rng.normal(size=gradient.shape)
        moved = [w + nudge if j == i else w for j, w in enumerate(weights)]
        assert loss(moved) - loss(weights) == pytest.approx(np.sum(gradient * nudge), rel=1e-3)
