"""Asking every source about some forecasts. Nothing here changes after calibration."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, in_threads
from conformalforecast.core.forecasts import BAND, ScaledForecasts
from conformalforecast.core.history import Past
from conformalforecast.core.saved import Saved
from conformalforecast.core.scores import Scorer
from conformalforecast.methods.auto import bands
from conformalforecast.methods.auto.historian import Historian, staleness
from conformalforecast.methods.auto.network.statistics import count_known, or_zero
from conformalforecast.methods.auto.support import Support

# The columns that `Sources.ask` adds.
OFFSETS = "auto:offsets"
"""(row, step, 3, 9) quantiles of the model, the pretrained and the tuned network, less the point and
over the unit."""
UNIT, IS_WHOLE, HAS_ZERO_FLOOR = "auto:unit", "auto:whole", "auto:zero floor"
FARTHEST, STALENESS = "auto:farthest", "auto:staleness"
MATURITY = "auto:maturity"
"""(row, 1): from 0 to 1 as a history grows long enough to go by."""

_OWN, _PRETRAINED, _PANEL = range(3)
_FEWEST_FOR_A_RANGE = 20
# Its square still fits in single precision.
_LARGEST = 1e12


@dataclass(frozen=True)
class Sources(Saved):
    TAG = "sources"
    KEYS = ("historian", "band_levels", "support", "error_growth", "usual_unit", "unit_over_size")

    historian: Historian
    band_levels: list[float]
    """The probabilities of the model's own quantiles."""
    support: Support
    error_growth: Array
    """(step,) factors on bands that were read from the newest errors, which are mostly of step 1."""
    usual_unit: float = 1.0
    unit_over_size: float = 0.0
    """With `usual_unit`, how wide a band is taken to be where a series has no history."""

    def ask(self, scorer: Scorer, forecasts: ScaledForecasts, past: Past) -> ScaledForecasts:
        """The forecasts with the sources' answers as further columns."""
        blocks = self.historian.blocks(len(forecasts), forecasts.horizon, past)
        columns = {
            OFFSETS: np.empty((*forecasts.point.shape, 3, len(bands.LOGISTIC)), np.float32),
            FARTHEST: np.empty(forecasts.point.shape),
            STALENESS: np.empty((len(forecasts), 1)),
            MATURITY: np.empty((len(forecasts), 1)),
            UNIT: np.empty((len(forecasts), 1)),
            IS_WHOLE: np.empty((len(forecasts), 1), bool),
            HAS_ZERO_FLOOR: np.empty((len(forecasts), 1), bool),
        }

        def fill(block: slice) -> None:
            for name, values in self._answers(scorer, forecasts.take(block), past).items():
                columns[name][block] = values

        with one_blas_thread():
            in_threads(fill, blocks)
        return replace(forecasts, columns=forecasts.columns | columns)

    @np.errstate(all="ignore")
    def _answers(self, scorer: Scorer, forecasts: ScaledForecasts, past: Past) -> Arrays:
        historian, rows = self.historian, (forecasts.series, forecasts.origin)
        point = forecasts.point.astype(float)
        each_step = np.diff(point, axis=1, prepend=0) if scorer.cumulative else point
        values = historian.window(historian.history(past), *rows)
        own = self._own_band(scorer, forecasts, each_step)
        learned = historian.bands(forecasts, past, values)
        if historian.reads_errors:
            learned = learned + each_step[..., None]
        offsets = self._offsets([own, *learned], point, scorer.cumulative)
        maturity = historian.maturity(values)
        unit = self._unit(offsets, forecasts, maturity)

        farthest = self._farthest(values, each_step, scorer.cumulative)
        # The model's band and the covariates may know of what has never happened yet.
        knows_more = ~np.isnan(own[..., 0]) | bool(historian.columns)
        farthest[knows_more | scorer.joint] = np.inf
        actuals = historian.window(past.actuals, *rows) if historian.reads_errors else values
        is_whole, has_zero_floor = self.support.of_rows(actuals)
        return {
            OFFSETS: in_unit(offsets, unit[..., None, None]),
            FARTHEST: farthest,
            STALENESS: staleness(values),
            MATURITY: maturity,
            UNIT: unit,
            IS_WHOLE: is_whole,
            HAS_ZERO_FLOOR: has_zero_floor,
        }

    def _offsets(self, found: list[Array], point: Array, cumulative: bool) -> Array:
        if cumulative:
            found = [bands.of_totals(band) for band in found]
        offsets = np.stack(found, axis=2) - point[..., None, None]
        own, learned = offsets[:, :, _OWN], offsets[:, :, _PRETRAINED:]
        if cumulative:
            # The mean of a model's band is not its forecast, and the gap would add up.
            own -= bands.centre_of(own)[..., None]
        if self.historian.reads_errors:
            centres = bands.centre_of(learned)[..., None]
            learned[...] = centres + (learned - centres) * self.error_growth[:, None, None]
        return offsets

    def _unit(self, offsets: Array, forecasts: ScaledForecasts, maturity: Array) -> Array:
        """(row, 1): the pretrained band's mean width, or for a young series a guess from the forecast."""
        steps = forecasts.is_forecast.sum(axis=1, keepdims=True)

        def mean(values: Array) -> Array:
            return or_zero(values).sum(axis=1, keepdims=True) / steps

        width = mean(bands.width_of(offsets[:, :, _PRETRAINED]))
        guess = self.unit_over_size * mean(np.abs(forecasts.point.astype(float)))
        guess = np.where(guess > 0, guess, np.where(width > 0, width, self.usual_unit))
        return np.where(width > 0, width**maturity * guess ** (1 - maturity), guess)

    def _farthest(self, values: Array, point: Array, cumulative: bool) -> Array:
        """(row, step) distances from the forecast to the farthest value of a long enough history."""
        low = np.fmin.reduce(values, axis=1, keepdims=True)
        high = np.fmax.reduce(values, axis=1, keepdims=True)
        if self.historian.reads_errors:
            distance = np.maximum(-low, high) * self.error_growth
        else:
            distance = np.maximum(point - low, high - point)
        distance[~((count_known(values) >= _FEWEST_FOR_A_RANGE) & (distance > 0))] = np.inf
        return distance.cumsum(axis=1) if cumulative else distance

    def _own_band(self, scorer: Scorer, forecasts: ScaledForecasts, point: Array) -> Array:
        values = forecasts.columns.get(BAND, np.empty((*point.shape, 0)))
        if forecasts.quantiles is not None:
            values = forecasts.quantiles
            values = np.diff(values, axis=1, prepend=0) if scorer.cumulative else values
        levels = self.band_levels if values.shape[-1] == len(self.band_levels) else []
        return bands.from_quantiles(values[..., : len(levels)].astype(float), levels, point)


def in_unit(values: Array, unit: Array) -> Array:
    return (values / unit).clip(-_LARGEST, _LARGEST)


def has_history(asked: ScaledForecasts) -> Array:
    """The (row, step) cells for which the networks had something to read."""
    return ~np.isnan(asked.columns[OFFSETS][:, :, _PRETRAINED, 0])


def lacks_panel(asked: ScaledForecasts) -> Array:
    """The (row, step) cells from which the tuned network drops out."""
    return np.isnan(asked.columns[OFFSETS][:, :, _PANEL, 0])


def without_panel(asked: ScaledForecasts) -> ScaledForecasts:
    """The answers as they would be if every row lacked a covariate."""
    offsets = asked.columns[OFFSETS].copy()
    offsets[:, :, _PANEL] = np.nan
    return replace(asked, columns=asked.columns | {OFFSETS: offsets})


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """The networks' matrices are so small that BLAS's own threads only get in the way."""
    return _thread_pools().limit(limits=1, user_api="blas")
