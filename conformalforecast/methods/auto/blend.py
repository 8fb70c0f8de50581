"""The blend of the sources for some forecasts, and its bounds at any ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conformalforecast.core.arrays import Array, ratio
from conformalforecast.core.forecasts import COVARIATE, ScaledForecasts
from conformalforecast.core.scores import Scorer
from conformalforecast.methods.auto import bands
from conformalforecast.methods.auto.errors import ErrorBand
from conformalforecast.methods.auto.network.statistics import or_zero
from conformalforecast.methods.auto.sources import (
    FARTHEST,
    HAS_ZERO_FLOOR,
    IS_WHOLE,
    MATURITY,
    OFFSETS,
    STALENESS,
    UNIT,
    in_unit,
)
from conformalforecast.methods.auto.support import NEAR_FLOOR
from conformalforecast.methods.auto.weights import (
    ERRORS,
    MODEL,
    PANEL,
    PRETRAINED,
    Mixture,
    Opinions,
    Weights,
    reach_of,
)

# A band is at least this share of its row's pretrained width, or less as the history loses its credit.
_LEAST_WIDTH = 0.02
# A history whose band is this many times as wide as the model's errors has half its credit.
_OUTCLASSED, _MOST_EXCESS = 1.5, 1000
# A whole number stands for the half unit on each side of it, which is a logistic of about this width.
_WHOLE_WIDTH = 0.13
# A bound that leaves one outcome in twenty beyond it lies at most this many times as far from the
# forecast as anything has been. So sources and feedback that react to one shock cannot pile up.
_LEASH, _LEASH_RATE = 1.9, 0.05


@dataclass(frozen=True)
class Blend:
    """(row, step, ...) tables. The centre, the width and the opinions are in the row's unit."""

    point: Array
    unit: Array
    is_whole: Array
    floor: Array
    only_outcome: Array
    """Where a series has only ever had one value, or a step one error, what that leads to. Else NaN."""
    farthest: Array
    """How far from the point the history or the errors have gone. Infinite where that says little."""
    opinions: Opinions
    centre_shares: Array
    width_shares: Array
    centre: Array
    factor: Array
    disagreement: Array
    width: Array
    shape: Array
    """Nine quantiles, less the centre and over the width."""

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, scorer: Scorer, asked: ScaledForecasts, errors: ErrorBand, weights: Weights
    ) -> Blend:
        """From the sources' answers, and what past errors give."""
        rows, steps = asked.point.shape
        opinions = _opinions(asked, errors)
        mixed = weights.mix(opinions.as_cells()).as_tables(rows, steps)
        point, counts = np.where(asked.is_forecast, asked.point, np.nan), scorer.step_counts(steps)
        lowest = np.broadcast_to(scorer.limits[0] * counts, (rows, steps))
        only = point + errors.only
        if asked.constant is not None:
            only = np.where(np.isnan(asked.constant), only, asked.constant * counts)
        return cls(
            point=point,
            unit=asked.columns[UNIT],
            is_whole=asked.columns[IS_WHOLE],
            floor=np.where(asked.columns[HAS_ZERO_FLOOR], np.maximum(lowest, 0), lowest),
            only_outcome=only,
            farthest=np.fmax(asked.columns[FARTHEST], errors.root_mean_square),
            opinions=opinions,
            centre_shares=mixed.centre_shares,
            width_shares=mixed.width_shares,
            centre=mixed.centre,
            factor=mixed.factor,
            disagreement=mixed.disagreement,
            width=mixed.width,
            shape=_shape(asked.columns[OFFSETS], opinions, mixed),
        )

    def values(self, ranks: Array, leash: Array | float = _LEASH) -> Array:
        """The values that the series can take at (row, step, n) ranks."""
        width, floor = (self.width * self.unit)[..., None], self.floor[..., None]
        offsets = (self.centre * self.unit)[..., None] + width * bands.value_at(self.shape, ranks)
        limit = leash * self.farthest[..., None]
        values = self.point[..., None] + np.minimum(np.maximum(offsets, -limit), limit)
        if not np.isnan(self.only_outcome).all():
            # The margin is for rounding noise.
            only, margin = self.only_outcome[..., None], 1e-3 * width
            values = np.where(ranks < 0, np.fmin(values, only - margin), values)
            values = np.where(ranks > 0, np.fmax(values, only + margin), values)
        snapped = np.where(values < floor + NEAR_FLOOR * width, floor, values)
        # Adding zero turns -0.0 into 0.0.
        return np.where(self.is_whole[..., None], np.maximum(np.rint(values), floor), snapped) + 0.0

    def edges(self, scorer: Scorer, rates: Array, thresholds: Array) -> Array:
        """(row, step, rate, 2) edges at the tracker's thresholds for (rate, tail) miss rates."""
        thresholds = np.maximum(thresholds, 0) if scorer.tails == "both" else thresholds
        ranks = ranks_of_ends(thresholds)
        each_side = scorer.on_one_side(rates)[:, [0, -1]].ravel()
        leash = _LEASH * np.maximum(np.log(each_side.astype(np.float32)) / np.log(_LEASH_RATE), 1)
        edges = self.values(ranks.reshape(*ranks.shape[:2], -1), leash)
        return edges.reshape(*self.point.shape, -1, 2)

    def bounds(self, scorer: Scorer, rates: Array, thresholds: Array) -> Array:
        """The `edges` as intervals are issued: in order, and within the limits."""
        return scorer.clip(scorer.ordered(self.edges(scorer, rates, thresholds)))


def ranks_of_ends(thresholds: Array) -> Array:
    """(..., 2) ranks of an interval's lower and upper end, from (..., tail) thresholds."""
    return np.stack([-thresholds[..., 0], thresholds[..., -1]], axis=-1)


def _opinions(asked: ScaledForecasts, errors: ErrorBand) -> Opinions:
    rows, steps = asked.point.shape
    offsets, unit = asked.columns[OFFSETS], asked.columns[UNIT]
    centres = np.insert(bands.centre_of(offsets), ERRORS, in_unit(errors.centre, unit), axis=-1)
    widths = np.insert(bands.width_of(offsets), ERRORS, in_unit(errors.width, unit), axis=-1)
    # A model with no band still has its forecast.
    centres[..., MODEL] = or_zero(centres[..., MODEL])
    credits = _credits(widths, asked, errors.usual_width)
    least = _LEAST_WIDTH * np.sqrt(np.sqrt(credits[..., PANEL])).clip(min=0.01)
    least = np.maximum(least, in_unit(_WHOLE_WIDTH * asked.columns[IS_WHOLE], unit))
    return Opinions(
        centres,
        np.maximum(widths, 0),
        credits,
        least.astype(np.float32),
        np.tile(reach_of(steps), (rows, 1)),
    )


def _shape(offsets: Array, opinions: Opinions, mixed: Mixture) -> Array:
    """The weighted sum of the sources' quantiles. Past errors give a width alone, of a logistic band."""
    offsets = or_zero(offsets - bands.centre_of(offsets)[..., None])
    shape = np.einsum("rsk,rskq->rsq", np.delete(mixed.multipliers, ERRORS, axis=-1), offsets)
    from_errors = mixed.multipliers[..., ERRORS] * or_zero(opinions.widths[..., ERRORS])
    shape += from_errors[..., None] * bands.LOGISTIC
    added = np.sqrt(mixed.disagreement**2 + opinions.least**2)[..., None] * bands.LOGISTIC
    shape = np.sign(bands.LOGISTIC) * np.sqrt(shape**2 + added**2)
    return shape / bands.width_of(shape)[..., None]


def _credits(widths: Array, asked: ScaledForecasts, usual_error_width: float) -> Array:
    """(row, step, source) factors on the weights, which fall where another source knows more."""
    totals = or_zero(widths[..., [ERRORS, PRETRAINED]]).sum(axis=1)
    excess = or_zero(ratio(totals[:, 1:], totals[:, :1])).clip(max=_MOST_EXCESS)
    usual_excess = 1 / max(usual_error_width, 1 / _MOST_EXCESS)
    staleness, maturity = asked.columns[STALENESS], asked.columns[MATURITY]
    doubt = np.maximum(staleness / (staleness + 2), 1 - maturity)

    def of_history(excess: Array) -> Array:
        """It loses its say as its band grows past what the model's errors call for.

        That happens soon if it is short or old, since the model may have seen actuals that it lacks.
        Otherwise the model must have outclassed it both on this series and on the whole backtest.
        """
        outclassed = np.minimum(excess, usual_excess) / _OUTCLASSED
        return (maturity / (1 + doubt * excess**4 + outclassed**8)).astype(np.float32)

    risk = ratio(widths[..., PANEL], widths[..., PRETRAINED]).clip(max=_MOST_EXCESS)
    credits = np.ones_like(widths)
    if any(name.startswith(COVARIATE) for name in asked.columns):
        # Where covariates show a risk, such as a promotion, the sources that are blind to it give way.
        credits[..., ERRORS] = 1 / np.fmax(risk, 1) ** 2
    credits[..., PRETRAINED] = credits[..., ERRORS] * of_history(excess)
    credits[..., PANEL] = of_history(excess * np.fmin(risk, 1))
    return credits
