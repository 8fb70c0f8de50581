"""What covariates do to a series, by ridge regression on its latest history.

Each forecast gets a regression of its own, so the effects follow the seasons and see no future.
Where a history shows little, they stay near those of the whole panel.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.forecasts import BLANK_LABEL, UNKNOWN_LABEL
from conformalforecast.core.saved import Saved
from conformalforecast.methods.auto.network.scaling import Bend, tamed
from conformalforecast.methods.auto.network.statistics import averages, or_zero

# Prices and promotions act by percentages, so the regression is on nearly a log scale.
_BEND = 8.0
# The panel's effects count as this many dates of a series' own.
_PRIOR_DATES = 30.0
# An effect may lag, as a building's heat does, and may change slope at these standard scores.
_MEMORIES = (1, 8)
_KNOTS = (-1, 0, 1)
_MOST_CURVES = 6
_MOST_CATEGORIES = 12
_FARTHEST = 6
_FEWEST_CYCLES = 6


@dataclass(frozen=True)
class Term(Saved):
    """A numeric covariate, or one category of a covariate of labels."""

    TAG = "term"
    KEYS = ("column", "category", "mean", "deviation", "curved", "knows_blank")

    column: str
    category: int | None
    mean: float
    deviation: float
    is_curved: bool
    knows_blank: bool = False
    """Whether nulls were common enough to be a category. Otherwise a null is a missing value."""

    def read(self, values: Array) -> Array:
        """As standard scores of the panel."""
        if self.category is not None:
            is_known = values >= BLANK_LABEL if self.knows_blank else values > BLANK_LABEL
            values = np.where(is_known, values == self.category, np.nan)
        return (values - self.mean) / self.deviation


def terms_of(covariates: Mapping[str, tuple[Array, bool]]) -> list[Term]:
    """From each column's values and whether they are labels. A constant column has no term."""
    terms: list[Term] = []
    for column, (values, is_label) in covariates.items():
        values = values[values != UNKNOWN_LABEL] if is_label else values
        values = values[~np.isnan(values)]
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) > 1 and is_label:
            commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            knows_blank = BLANK_LABEL in distinct[commonest]
            for index in commonest:
                share = float(counts[index] / len(values))
                deviation = (share * (1 - share)) ** 0.5
                terms.append(
                    Term(column, int(distinct[index]), share, deviation, False, knows_blank)
                )
        elif len(distinct) > 1:
            is_curved = len(distinct) > 2 and sum(t.is_curved for t in terms) < _MOST_CURVES
            terms.append(Term(column, None, float(values.mean()), float(values.std()), is_curved))
    return terms


@dataclass(frozen=True)
class Regression:
    """The equations of some rows, whose tables run over the past dates and then the steps."""

    scores: Array
    """(row, date, term) standard scores of the panel. NaN where a covariate is unknown."""
    design: Array
    bend: Bend
    bent: Array
    unit: Array
    moments: Array
    """(row, feature, feature + 1): the design times itself, then times the values."""

    @classmethod
    def of(cls, terms: list[Term], covariates: Arrays, past: Array, season: int) -> Regression:
        dates = past.shape[1]
        scores = [term.read(covariates[term.column]) for term in terms]
        features = [x for t, s in zip(terms, scores, strict=True) for x in _features(t, s, dates)]
        design = np.stack(features, axis=1)
        past = tamed(past)
        bend = Bend.of(past, _BEND)
        bent = bend.apply(past)

        values = _surprises(bent[:, None] - averages(bent, np.inf)[:, None], season)
        unit = np.sqrt(averages(values[:, 0] ** 2, np.inf))
        unit = np.where(unit > 0, unit, np.inf)
        known = np.where(np.isnan(bent[:, None]), np.float32(np.nan), design[..., :dates])
        inputs = or_zero(_surprises(known, season))
        both = np.concatenate([inputs, or_zero(values / unit[..., None])], axis=1, dtype="f4")
        moments = (inputs @ both.swapaxes(1, 2)).astype(float)
        return cls(
            np.stack(scores, axis=-1), design, bend, bent, np.where(unit < np.inf, unit, 0), moments
        )

    def effects(self, prior: Array) -> Array:
        """(row, date) changes of the bent values, which are 0 on average over the past."""
        coefficients = _solved(self.moments, prior).astype(np.float32)
        effects = (coefficients[:, None] @ self.design)[:, 0]
        dates = self.bent.shape[1]
        usual = averages(np.where(np.isnan(self.bent), np.nan, effects[:, :dates]), np.inf)
        return (effects - usual) * self.unit


@dataclass(frozen=True)
class Effects(Saved):
    """The covariates that are read, and the panel's coefficients for them."""

    TAG = "effects"
    KEYS = ("terms", "coefficients")

    terms: list[Term]
    coefficients: Array

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(term.column for term in self.terms))

    def fitted_to(self, moments: Array) -> Effects:
        """With the coefficients that suit the summed `Regression.moments` of many rows."""
        return replace(self, coefficients=_solved(moments, np.zeros(len(moments))))


def _solved(moments: Array, prior: Array) -> Array:
    ridge = _PRIOR_DATES * np.eye(moments.shape[-2])
    pulled = moments[..., -1:] + _PRIOR_DATES * prior[:, None]
    return np.linalg.solve(moments[..., :-1] + ridge, pulled)[..., 0]


def _features(term: Term, scores: Array, dates: int) -> list[Array]:
    from scipy.signal import lfilter

    # Each series has prices and weather of its own, so it is measured against its own past.
    scores = scores - averages(scores[:, :dates], np.inf)
    if term.is_curved:
        deviation = np.sqrt(averages(scores[:, :dates] ** 2, np.inf))
        scores = (scores / np.where(deviation > 1e-6, deviation, 1)).clip(-_FARTHEST, _FARTHEST)
    now = or_zero(scores).astype(np.float32)
    views = [now]
    for kept in np.exp(-1 / np.array(_MEMORIES)):
        views.append(lfilter([1 - kept], [1, -kept], now).astype(np.float32))
    knots = _KNOTS if term.is_curved else ()
    return views + [np.sqrt((view - knot) ** 2 + 0.25) / 2 for view in views for knot in knots]


def _surprises(values: Array, season: int) -> Array:
    """(row, feature, date) values less half the one before, and less their season's mean.

    What a forecast would get from the history anyway must not be credited to a covariate.
    """
    values = values[..., 1:] - 0.5 * values[..., :-1]
    rows, features, dates = values.shape
    blank = np.full((rows, features, -dates % season or season), np.nan, values.dtype)
    cycles = np.concatenate([blank, values], axis=-1).reshape(rows, features, -1, season)
    counts = np.count_nonzero(~np.isnan(cycles[:, :1]), axis=2, keepdims=True).astype(values.dtype)
    sums, total = or_zero(cycles).sum(axis=2, keepdims=True), counts.sum(axis=3, keepdims=True)
    overall = sums.sum(axis=3, keepdims=True) / total.clip(1)
    means = np.where(total >= _FEWEST_CYCLES * season, sums / counts.clip(1), overall)
    return (cycles - means).reshape(rows, features, -1)
