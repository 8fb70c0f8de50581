"""The parts of the blend, against values that are worked out another way."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import logistic, norm

import conformalforecast as cf
from conformalforecast.core.forecasts import ScaledForecasts
from conformalforecast.core.history import History
from conformalforecast.methods.auto import bands, tracker, tuning
from conformalforecast.methods.auto.effects import Regression, terms_of
from conformalforecast.methods.auto.errors import PastErrors
from conformalforecast.methods.auto.evidence import worth
from conformalforecast.methods.auto.network import model
from conformalforecast.methods.auto.weights import Opinions, Trial, Weights
from conformalforecast.methods.season import find_season


def test_a_date_is_worth_the_same_however_often_it_was_forecast():
    series, date = np.indices((30, 10)).reshape(2, -1)
    once, _ = worth(series, date, 0 * date, 1, np.inf)
    often, _ = worth(*(np.tile(x, 7) for x in (series, date, 0 * date)), 1, np.inf)
    assert once.sum() == pytest.approx(10 * 30 / (1 + 0.02 * 29))
    assert often.sum() == pytest.approx(once.sum())


def test_worth_fades_with_what_its_own_pool_saw_later():
    date, pool = np.array([0, 1, 2, 0]), np.array([0, 0, 0, 1])
    each, totals = worth(0 * date, date, pool, 1, memory=2)
    assert_allclose(each, np.exp([-1, -0.5, 0, 0]))
    assert_allclose(totals, [3, 1])


@pytest.mark.parametrize("count", [0, 40, 3000])
def test_a_threshold_is_the_quantile_of_the_weighted_ranks_and_the_prior(count):
    scorer, zeros = cf.AutoConformal(level=[50, 90, 99]).scorer, np.zeros(count, int)
    scores = np.random.default_rng(0).exponential(3, count)
    pools = tracker.Tracker.empty(scorer, 1, False, False)
    if count:
        pools.add(scores[:, None], zeros, None, zeros, np.arange(count))
    found = pools.thresholds(scorer, np.zeros(1, int), None, scorer.alphas).ravel()

    weights = np.exp(-np.arange(count)[::-1] / tracker.MEMORY)
    total, grid = weights.sum() + tracker.PRIOR_OUTCOMES, np.linspace(0, 30, 3001)
    above = (
        (scores > grid[:, None]) @ weights + tracker.PRIOR_OUTCOMES * 2 * logistic.sf(grid)
    ) / total
    expected = [
        grid[np.argmax(above <= alpha)] * (1 + tracker.MARGIN / total) for alpha in (0.5, 0.1, 0.01)
    ]
    assert_allclose(found, expected, rtol=0.1 if count else 0.01)


@given(st.lists(st.floats(0.01, 5), min_size=9, max_size=9), st.floats(-12, 12))
def test_rank_and_value_undo_each_other(gaps, rank):
    shape = np.cumsum(gaps)[None]
    value = bands.value_at(shape, np.array([[rank]]))[0]
    assert bands.rank_of(shape, value).item() == pytest.approx(rank, abs=1e-6)


@pytest.mark.parametrize("given", [[0.1, 0.9], [0.025, 0.3, 0.5, 0.7, 0.975]])
def test_a_normal_band_is_extended_exactly(given):
    values = norm.ppf(given, 10, 2)[None, None]
    found = bands.from_quantiles(values, given, np.full((1, 1), 10.0))
    assert_allclose(found.ravel(), norm.ppf(model.PROBABILITIES, 10, 2))


def test_totals_of_normal_steps_have_the_assumed_variance():
    steps = np.tile(norm.ppf(model.PROBABILITIES, 5, 1), (1, 4, 1))
    expected = norm.ppf(model.PROBABILITIES, 20, np.sqrt(4 + 0.25 * 12))
    assert_allclose(bands.of_totals(steps)[0, [0, 3]], [steps[0, 0], expected], rtol=0.01)


def test_weights_find_the_mixture_that_made_the_data():
    rng, cells = np.random.default_rng(0), 20_000
    centres, widths = rng.normal(0, 0.3, (cells, 4)), rng.lognormal(0, 0.3, (cells, 4))
    opinions = Opinions(centres, widths, np.ones((cells, 4)), np.full(cells, 0.01), np.zeros(cells))
    truth = Weights.default()
    truth.parameters = np.array([1.0, -1, 0, -1, -1, -2, 1, 0, 0.3, 0, 0, 0])
    mixed = truth.mix(opinions)
    actual = rng.logistic(mixed.centre, mixed.width)
    trial = Trial(opinions, np.tile(model.LOGITS, (cells, 1)), actual, np.ones(cells))
    found = Weights.fit(trial, np.ones(cells))
    true_shares = np.mean([mixed.centre_shares, mixed.width_shares], axis=-1)
    assert_allclose(found.shares, true_shares, atol=0.08)
    assert found.factor(1).item() == pytest.approx(np.exp(0.3), rel=0.03)
    thin = Weights.fit(trial, np.full(cells, 1e-6))
    assert_allclose(thin.parameters, Weights.default().parameters, atol=0.01)


@given(st.lists(st.sets(st.integers(0, 12), min_size=1), min_size=1, max_size=3))
def test_a_window_knows_no_later_error_and_the_end_knows_all(origins):
    series = np.repeat(np.arange(len(origins)), list(map(len, origins)))
    origin = np.concatenate([sorted(some) for some in origins])
    errors = np.ones((len(origin), 3))
    past, before = PastErrors.of(
        ScaledForecasts(series, origin, errors), errors, np.arange(len(origin))
    )

    def faded(count):
        return 16 * (1 - (15 / 16) ** count)

    for row, step in np.ndindex(errors.shape):
        known = (series == series[row]) & (origin + step + 1 <= origin[row])
        assert before[row, step, 0] <= faded(known.sum()) + 1e-9
        assert step or before[row, step, 0] == pytest.approx(faded(known.sum()))
    assert_allclose(past.sums[..., 0], faded(np.bincount(series))[:, None] * np.ones(3))


def test_tuning_gradients_match_automatic_differentiation():
    rng, outputs = np.random.default_rng(0), model.GAPS.stop + 3
    shapes = (6, 5), (5,), (5, outputs), (outputs,), (2, 1)
    weights = [rng.normal(0, 0.3, shape).astype("f4") for shape in shapes]
    cells = [rng.normal(size=(50, n)).astype("f4") for n in (6, outputs, 3, 1)]
    batch = tuning.Examples(*cells, np.full((50, 1), -np.inf, "f4"))

    first, bias, second, second_bias, direct = leaves = [
        torch.tensor(w, requires_grad=True) for w in weights
    ]
    inputs, output, anchors, target = map(torch.tensor, cells)
    output = output + torch.relu(inputs @ first + bias) @ second + second_bias
    output = torch.cat([output[:, :1] + inputs[:, -2:] @ direct, output[:, 1:]], dim=1)
    quantiles = model.quantiles_of(output, anchors, torch)
    unit = model.loss_unit(quantiles).detach()
    excess = (quantiles - target) / unit
    losses = (
        0.05 * torch.nn.functional.softplus(excess / 0.05)
        - torch.tensor(model.PROBABILITIES) * excess
    )
    (losses @ torch.tensor(model.LOSS_WEIGHTS)).mean().backward()
    for found, leaf in zip(tuning.Tuning(*weights).gradients(batch), leaves, strict=True):
        assert_allclose(found, leaf.grad, atol=1e-5)


def test_a_promotions_effect_is_recovered():
    rng = np.random.default_rng(0)
    promo = (rng.random((20, 304)) < 0.2).astype(float)
    promo[:, 300:] = [0, 0, 0, 1]
    sales = 100 * np.exp(0.5 * promo + rng.normal(0, 0.05, promo.shape))
    terms = terms_of({"promo": (promo.ravel(), False), "store": (np.ones(9), True)})
    regression = Regression.of(terms, {"promo": promo}, sales[:, :300], 7)
    effects = regression.effects(np.zeros(regression.design.shape[1]))
    adjusted = (regression.bent - effects[:, :300]).mean(axis=1, keepdims=True)
    expected = regression.bend.undo((adjusted + effects[:, -2:])[..., None])[..., 0]
    assert_allclose(expected.mean(axis=0), [100, 100 * np.exp(0.5)], rtol=0.04)


@pytest.mark.parametrize("season", [1, 4, 7, 12, 24, 52])
@pytest.mark.parametrize("count", [1, 30])
def test_the_season_of_whole_number_dates_is_found(season, count):
    rng, dates = np.random.default_rng(season), np.arange(400)
    values = rng.normal(size=(count, 400)).cumsum(axis=1) + 2 * season * np.sin(
        2 * np.pi * dates / season
    )
    assert find_season(History.from_matrix(values, np.zeros(count, int))) == season
