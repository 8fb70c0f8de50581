"""Each rule against a slow, literal transcription of its definition, and on hostile sequences."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from panels import ONLINE, as_input, band_at, bounds_of, long_frame, naive_backtest, scores

import conformalforecast as cf
from conformalforecast.diagnostics import replay

ALPHA, WINDOW = 0.2, 30


def quantile(values, alpha):
    rank = math.ceil(round((len(values) + 1) * (1 - alpha), 9))
    return math.inf if rank > len(values) else -math.inf if rank < 1 else sorted(values)[rank - 1]


def next_unit(rule, score, nominal):
    rule.count += 1
    rule.unit += (abs(score - nominal) - rule.unit) / min(rule.count, 50)


class LiteralAci:
    def __init__(self, gamma=0.03):
        self.alpha, self.gamma = ALPHA, gamma

    def issue(self, recent):
        return quantile(recent, self.alpha), None

    def learn(self, score, threshold, note, delay):
        self.alpha += self.gamma * (ALPHA - (score > threshold))


class LiteralNexcp(LiteralAci):
    def issue(self, recent):
        weights = [0.95 ** (len(recent) - position) for position in range(len(recent))]
        mass = 0
        for score, weight in sorted(zip(recent, weights, strict=True)):
            mass += weight / (sum(weights) + 1)
            if mass >= 1 - ALPHA:
                return score, None
        return math.inf, None


class LiteralPid:
    tracker = excess = count = unit = 0

    def issue(self, recent):
        angle = self.excess * math.log(self.count) / (3 * self.count) if self.count else 0
        nominal = quantile(recent, ALPHA)
        return nominal + self.tracker + 0.5 * self.unit * math.tan(angle), nominal

    def learn(self, score, threshold, nominal, delay):
        next_unit(self, score, nominal)
        error = (score > threshold) - ALPHA
        self.tracker += 0.03 * self.unit * error / math.sqrt(delay)
        self.excess += error


class LiteralAgaci:
    count = unit = 0

    def __init__(self):
        self.experts = [LiteralAci(gamma) for gamma in (0.005, 0.05, 0.2)]
        self.weights = np.full(3, 1 / 3)
        self.loss, self.variance, self.largest, self.rate = np.zeros((4, 3))

    def issue(self, recent):
        asked = [expert.issue(recent)[0] for expert in self.experts]
        finite = [value for value in (*asked, quantile(recent, ALPHA)) if math.isfinite(value)]
        bounds = np.clip(asked, min(finite) - self.unit, max(finite) + self.unit)
        blend = self.weights @ bounds
        return blend, (asked, (bounds - blend) / (self.unit or math.inf), quantile(recent, ALPHA))

    def learn(self, score, threshold, note, delay):
        next_unit(self, score, note[2])
        for k, (expert, asked, lead) in enumerate(zip(self.experts, *note[:2], strict=True)):
            expert.learn(score, asked, None, delay)
            r = ((score <= threshold) - (1 - ALPHA)) * lead
            self.variance[k] += r**2
            self.largest[k] = max(self.largest[k], abs(r))
            bound = 2.0 ** (1 + math.ceil(math.log2(0.03 + self.largest[k])))
            self.loss[k] += (r * (1 + self.rate[k] * r) + bound * (self.rate[k] * r > 0.5)) / 2
            self.rate[k] = min(1 / bound, math.sqrt(math.log(3) / max(self.variance[k], 1e-300)))
        self.weights = self.rate * np.exp(-self.rate * self.loss)
        self.weights /= self.weights.sum()


def literal_run(rule, errors, delay):
    """Issue at each origin. The error of origin t arrives on date t + delay."""
    issued = []
    for date in range(len(errors) + delay):
        if date >= delay and issued[date - delay] is not None:
            rule.learn(errors[date - delay], *issued[date - delay], delay)
        if date < len(errors):
            recent = list(errors[: max(date - delay + 1, 0)][-WINDOW:])
            issued.append(rule.issue(recent) if len(recent) >= 4 else None)


def error_frame(errors):
    """(origin, step) errors of a zero forecast, as a backtest frame."""
    origin, step = np.indices(errors.shape).reshape(2, -1)
    return pd.DataFrame(
        {"unique_id": 0, "cutoff": origin, "ds": origin + step + 1, "y": errors.ravel(), "m": 0.0}
    )


@pytest.mark.parametrize(
    ("method", "options", "literal"),
    [
        (cf.AdaptiveConformalInference, {"gamma": 0.03}, LiteralAci),
        (cf.NonexchangeableConformalPrediction, {"rho": 0.95}, LiteralNexcp),
        (cf.ConformalPID, {}, LiteralPid),
        (cf.AggregatedAdaptiveConformalInference, {"gammas": (0.005, 0.05, 0.2)}, LiteralAgaci),
    ],
)
def test_rules_match_their_definitions(method, options, literal):
    errors = (
        np.abs(np.random.default_rng(1).normal(size=(150, 4))) * np.linspace(1, 3, 150)[:, None]
    )
    method = method(alpha=ALPHA, window=WINDOW, pooling="series", **options)
    for windows in (20, 70, 140):
        fitted = method.fit(np.zeros((1, windows, 4)), errors[None, :windows])
        for step in range(4):
            rule = literal()
            literal_run(rule, errors[:windows, step], step + 1)
            expected = rule.issue(list(errors[:windows, step][-WINDOW:]))[0]
            assert fitted.interval(np.zeros((1, 1, 4)))[0, 0, step, 1] == pytest.approx(
                max(expected, 0)
            )


def test_one_miss_lowers_the_working_alpha():
    fitted = cf.AdaptiveConformalInference(gamma=0.05).fit(*scores(*range(1, 10)))
    assert fitted.details["alpha"].item() == 0.1
    fitted.update(*scores(100))
    assert fitted.details["alpha"].item() == pytest.approx(0.055)
    assert band_at(fitted) == [-np.inf, np.inf]


def test_agaci_follows_a_trend_out_of_the_calibrated_range():
    fitted = cf.AggregatedAdaptiveConformalInference().fit(
        *scores(*np.random.default_rng(0).normal(size=50))
    )
    low, high = band_at(fitted, 1e6)
    assert 1e6 - 10 < low < 1e6 < high < 1e6 + 10


def test_nexcp_with_too_little_weight_is_infinite_not_the_largest_score():
    fitted = cf.NonexchangeableConformalPrediction(rho=0.95).fit(*scores(*range(1, 11)))
    assert band_at(fitted) == [-np.inf, np.inf]


def long_run_bound(method, count, delay):
    if isinstance(method, cf.ConformalPID):
        return np.pi * method.saturation / (2 * np.log(count)) + delay / count
    return (0.9 + delay * method.gamma) / (method.gamma * count)


HOSTILE_METHODS = [cf.AdaptiveConformalInference(gamma=0.05), cf.ConformalPID(saturation=0.3)]


@pytest.mark.parametrize("method", HOSTILE_METHODS)
def test_an_adversary_who_sees_the_interval_cannot_break_long_run_coverage(method):
    fitted = method.fit(*scores(*range(1, 10)))
    for _ in range(500):
        upper = band_at(fitted)[1]
        fitted.update(*scores(min(upper, 1e9) + 1))
    assert abs(fitted.coverage()["coverage"].item() - 0.9) <= long_run_bound(method, 500, 1)


@pytest.mark.parametrize("method", HOSTILE_METHODS)
@pytest.mark.parametrize(
    "sequence", [1.02 ** np.arange(600), 0.98 ** np.arange(600), np.arange(600) % 150 + 1.0]
)
def test_long_run_coverage_holds_with_delay(method, sequence):
    frame = error_frame(np.tile(np.append(np.arange(1, 10), sequence)[:, None], 5))
    issued = replay(
        method.calibrate_frame(frame[frame["cutoff"] < 9]), frame[frame["cutoff"] >= 13]
    )
    missed = (issued["y"] > issued["m-hi-90"]).to_numpy().reshape(-1, 5)
    for step in range(5):
        assert abs(missed[:, step].mean() - 0.1) <= long_run_bound(method, len(missed), step + 1)


@given(st.lists(st.integers(0, 20), min_size=12, max_size=60))
def test_the_window_holds_the_newest_scores(values):
    method = cf.NonexchangeableConformalPrediction(level=70, rho=1, window=12)
    fitted = method.fit(*scores(*values[:10]))
    fitted.update(*scores(*values[10:]))
    assert band_at(fitted)[1] == quantile(values[-12:], 0.3)


@pytest.mark.parametrize("method", ONLINE)
def test_coverage_returns_after_the_noise_triples(method):
    noise = np.random.default_rng(0).normal(size=(30, 460)) * np.where(np.arange(460) < 130, 1, 3)
    cv = naive_backtest(long_frame(dict(enumerate(noise))), horizon=14, bands=False).assign(m=0.0)
    day = cv["cutoff"].unique()
    issued = replay(
        method().calibrate_frame(cv[cv["cutoff"] < day[100]]), cv[cv["cutoff"] >= day[114]]
    )
    late = issued[issued["cutoff"] >= day[280]]
    low, high = bounds_of(late).T
    covered = ((low <= late["y"]) & (late["y"] <= high)).to_numpy().reshape(-1, 14).mean(axis=0)
    assert_allclose(covered[[0, 13]], 0.9, atol=0.035)
    assert np.isinf(high).mean() < 0.01


@pytest.mark.parametrize("method", [m for m in ONLINE if issubclass(m, cf.OnlineMethod)])
@pytest.mark.parametrize("score", [cf.SignedResidual(), cf.QuantileScore()])
def test_other_scores_correct_a_bias(method, score):
    method = method(score=score, level=[50, 90])
    truths = 10 + np.random.default_rng(0).normal(size=(40, 120, 1))
    point = as_input(method, np.zeros_like(truths))
    upper = method.fit(point, truths).interval(point[:, :1])[:, 0, 0, :, 1]
    expected = [10, 11.28] if method.CONSUMES_QUANTILES else [10.67, 11.64]
    assert_allclose(np.median(upper, axis=0), expected, atol=0.2)


def test_a_band_that_reads_a_column_can_be_observed():
    class AroundPlan(cf.Score):
        columns = ("plan",)

        def band(self, forecasts):
            return (forecasts.columns["plan"][..., None],) * 2

    frame = error_frame(np.arange(1.0, 12)[:, None]).assign(plan=-1.0)
    fitted = cf.ConformalPID(score=AroundPlan(), pooling="series").calibrate_frame(frame[:9], "m")
    assert bounds_of(fitted.conformalize(frame[9:10])).tolist() == [[-11, 9]]
    fitted.observe(frame[9:10])
    assert fitted.details["excess"].item() == pytest.approx(0.9)


def test_a_state_that_starts_whole_is_not_truncated():
    class Creeping(cf.OnlineMethod):
        def initial_state(self):
            return {"radius": np.full(self.scorer.alphas.shape, 10)}

        def propose(self, state, recent):
            return {"threshold": state["radius"] * 1.0}

        def adapt(self, state, outcomes):
            return {"radius": state["radius"] + 0.5}

    assert band_at(Creeping().fit(*scores(*range(9)))) == [-14.5, 14.5]


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"initial_state": lambda self: {"size": 1.0}}, "'size' has the shape"),
        ({"propose": lambda self, state, recent: recent.quantile(0.1)}, "must return a dict"),
    ],
)
def test_a_rules_slips_are_named(hooks, message):
    rule = type("Slip", (cf.AdaptiveConformalInference,), hooks)
    with pytest.raises(cf.InvalidInput, match=message):
        rule().fit(*scores(*range(9)))
