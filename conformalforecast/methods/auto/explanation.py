"""What a blend says about itself: `Calibrator.details` and `Calibrator.explain`."""

from __future__ import annotations

from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from conformalforecast.core.arrays import Array, Arrays, ratio
from conformalforecast.core.forecasts import COVARIATE, ScaledForecasts
from conformalforecast.core.metrics import pinball
from conformalforecast.methods.auto import bands
from conformalforecast.methods.auto.blend import ranks_of_ends
from conformalforecast.methods.auto.network.model import LOSS_WEIGHTS, PROBABILITIES
from conformalforecast.methods.auto.sources import MATURITY, OFFSETS, STALENESS
from conformalforecast.methods.auto.weights import ERRORS, MODEL, PANEL, PRETRAINED, SOURCES, Trial
from conformalforecast.methods.auto.wording import listed, reasons, source_names

if TYPE_CHECKING:
    from conformalforecast.methods.auto.engine import BlendEngine

# A loss of this many widths of the blend is the most that a cell's best source is charged.
_SURPRISE = 5


def held_out_scores(engine: BlendEngine, trial: Trial) -> dict[str, float]:
    """Each source's pinball loss on the backtest, over that of past errors on the same cells.

    All are given the shape of the blend, so this compares their centres and widths.
    """
    opinions, mixed = trial.opinions, engine.weights.mix(trial.opinions)
    centres, widths = opinions.centres.T.copy(), np.hypot(opinions.widths.T, opinions.least)
    centres[ERRORS] = centres[MODEL]
    opinions_of_all = zip((*centres, mixed.centre), (*widths, mixed.width), strict=True)
    quantiles = np.array([c[:, None] + w[:, None] * trial.shape for c, w in opinions_of_all])
    actual, is_on_floor = trial.actual[:, None], trial.share_below[:, None] < 1
    quantiles = np.where(is_on_floor, np.maximum(quantiles, actual), quantiles)
    losses = pinball(actual, quantiles, PROBABILITIES) @ LOSS_WEIGHTS
    # A few actuals that took every source by surprise would drown out the rest.
    losses /= np.maximum(np.fmin.reduce(losses) / _SURPRISE, 1)
    return {
        name: float(ratio(loss[known].sum(), losses[ERRORS, known].sum()))
        for name, loss in zip((*SOURCES, "blend"), losses, strict=True)
        if (known := ~np.isnan(loss + losses[ERRORS])).any()
    }


def details(engine: BlendEngine) -> dict[str, Any]:
    historian, has_band = engine.sources.historian, bool(engine.sources.band_levels)
    covariates = historian.covariates
    is_used = np.array([has_band, True, True, historian.knows_the_panel])

    def blend_of(used: Array) -> str:
        return f"blend of {listed(list(compress(source_names(historian), used)))}"

    # A row can lack the band, the covariates, or the history that both networks read.
    lost = [[MODEL]] * has_band + [[PANEL]] * bool(covariates) + [[PRETRAINED, PANEL]]
    centre_shares, width_shares = engine.weights.shares
    factor = engine.weights.factor(engine.tracker.horizon)[:, None, None]
    return {
        "strategy": blend_of(is_used),
        "fallbacks": [blend_of(is_used & ~np.isin(range(len(SOURCES)), gone)) for gone in lost],
        "held_out_scores": dict(engine.held_out_scores),
        "weights": dict(zip(SOURCES, width_shares.tolist(), strict=True)),
        "centre_weights": dict(zip(SOURCES, centre_shares.tolist(), strict=True)),
        "stretch": factor * engine.tracker.stretch(engine.scorer),
        "evidence": engine.tracker.evidence,
        "season_length": historian.season,
        "covariates": covariates,
        "integer": engine.sources.support.is_whole,
    }


@np.errstate(invalid="ignore")
def explain(engine: BlendEngine, asked: ScaledForecasts) -> Arrays:
    """(row, step) columns. Bounds and widths are those of the highest calibrated level."""
    blend, scorer = engine.blend(asked), engine.scorer
    highest = scorer.alphas[-1:]
    thresholds = engine.thresholds_at(asked, highest, 0)
    bounds = blend.bounds(scorer, highest, thresholds)[:, :, 0]
    median = engine.median(asked, blend)
    columns = engine._interval_columns(bounds, median) | {"median": median}

    def width_between(band: Array, thresholds: Array) -> Array:
        ranks = ranks_of_ends(thresholds) * [scorer.tails != "upper", scorer.tails != "lower"]
        return np.diff(bands.value_at(band, ranks))[..., 0]

    nominal = engine.tracker.nominal_thresholds(scorer)[-1].reshape(1, 1, -1)
    tracked, plain = (width_between(blend.shape, ends) for ends in (thresholds[:, :, 0], nominal))
    # A one-sided bound at the median has no width to stretch.
    columns["stretch"] = blend.factor * np.where(np.abs(plain) > 0.01, ratio(tracked, plain), 1)
    own_bands = np.insert(asked.columns[OFFSETS], ERRORS, 0, axis=2)
    own_bands[:, :, ERRORS] = blend.opinions.widths[..., ERRORS, None] * bands.LOGISTIC
    widths = width_between(own_bands, nominal[None]) * blend.unit[..., None]
    for number, source in enumerate(SOURCES):
        columns[f"{source}_weight"] = blend.width_shares[..., number]
        columns[f"{source}_centre_weight"] = blend.centre_shares[..., number]
        columns[f"{source}_width"] = widths[..., number]

    is_forecast = asked.is_forecast
    columns = {name: np.where(is_forecast, values, np.nan) for name, values in columns.items()}
    columns["missing"] = np.where(
        is_forecast, _missing(engine, asked, np.isnan(widths)), "the forecast"
    )
    return columns | {"reason": reasons(engine.sources.historian, scorer, blend, columns)}


def _missing(engine: BlendEngine, asked: ScaledForecasts, is_out: Array) -> Array:
    """For each cell, the inputs that calibration had and that it lacks."""
    historian = engine.sources.historian
    stale = asked.columns[STALENESS]
    lacks = {
        "the model's own band": is_out[..., MODEL] & bool(engine.sources.band_levels),
        "errors from this point of the season": is_out[..., ERRORS],
        "any recent history": is_out[..., PRETRAINED],
        "a longer history": (asked.columns[MATURITY] < 0.5) & ~is_out[..., PRETRAINED],
        "the latest actual": stale == 1,
    }
    lacks |= {f"the latest {n:.0f} actuals": stale == n for n in np.unique(stale[stale > 1])}
    for term in historian.effects.terms if historian.effects else ():
        values = term.read(asked.columns.get(term.column, np.array(np.nan)))
        lacks[f"the covariate {term.column.removeprefix(COVARIATE)}"] = np.isnan(values)
    missing = np.full(asked.point.shape, "", object)
    for name, is_lacking in lacks.items():
        cells = np.broadcast_to(is_lacking, missing.shape)
        missing[cells] = [f"{others}, {name}" if others else name for others in missing[cells]]
    return missing
