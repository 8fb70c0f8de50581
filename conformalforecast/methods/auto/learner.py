"""Cross-fit quantile networks to a backtest, and turn their quantiles into bands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.saved import State
from conformalforecast.methods.auto import network
from conformalforecast.methods.auto.features import (
    Features,
    KnownAtOrigin,
    features,
    magnitude,
    own_scale,
)
from conformalforecast.methods.auto.folds import split
from conformalforecast.methods.auto.network import QUANTILES

# Training never draws more cells than this, so a caller with more may as well sample its origins.
MAX_CELLS = 400_000

_BATCH = 256
# From this many series speed comes first: two networks in single precision. BLAS rounds a row by its
# place in the batch, which then moves a band by about 1e-6 of its width instead of 1e-15.
_LARGE_PANEL = 4000


@dataclass
class Learner:
    """Fitted networks, one for each fold, and the constants that prepare their inputs."""

    season: int
    unit: float  # the panel's typical scale
    ratio: float  # its typical scale over size of forecast
    covariate_moments: Array  # (2, F): mean and deviation
    origin_moments: Array
    cell_moments: Array
    growth: Array  # (H,): typical scaled error at each step
    weights: list[Array]

    def predict(self, inputs: KnownAtOrigin, fold: Array | None = None) -> Array:
        """Uncalibrated `QUANTILES` of the actuals, (N, H, Q), averaged over the networks.

        `inputs` needs the parts and the H that were learned from. With `fold`, each row gets only
        the network of that number.
        """
        total, steps = inputs.point.shape
        block = max(1, 1536 // steps)  # cells enough to fill the processor's cache, and no more
        result = np.empty((total, steps, len(QUANTILES)))
        for rows in _chunks(total, 8 * block):
            found = self._standardize(self._features(inputs.take(rows)))
            parts = []
            for part in _chunks(len(found.scale), block):
                each = network.evaluate(self.weights, *(x[..., part] for x in found[:3]))
                if fold is not None:
                    each = np.take_along_axis(each, fold[rows][part].reshape(1, 1, 1, -1), 0)
                parts.append(each.mean(axis=0))
            scaled = np.concatenate(parts, axis=-1) * (self.growth[:, None] * found.scale)
            result[rows] = (scaled + inputs.point[rows].T).T
        return result

    def saved_state(self) -> State:
        return {
            "unit": self.unit,
            "ratio": self.ratio,
            "covariate_moments": self.covariate_moments,
            "origin_moments": self.origin_moments,
            "cell_moments": self.cell_moments,
            "growth": self.growth,
            "weights": self.weights,
        }

    @classmethod
    def restored(cls, state: State, season: int) -> Learner:
        moments = state["covariate_moments"], state["origin_moments"], state["cell_moments"]
        return cls(
            season, state["unit"], state["ratio"], *moments, state["growth"], state["weights"]
        )

    def _features(self, inputs: KnownAtOrigin) -> Features:
        if inputs.covariates is not None:
            mean, deviation = self.covariate_moments
            scores = (inputs.covariates - mean) / deviation
            inputs = inputs._replace(covariates=np.clip(scores, -5, 5))
        return features(inputs, self.season, self.unit, self.ratio)

    def _standardize(self, found: Features) -> Features:
        """In place. Whatever is unknown becomes typical."""
        for x, (mean, deviation), limit in (
            (found.origin, self.origin_moments[..., None], 5),
            (found.cell, self.cell_moments[..., None, None], 5),
            (found.anchors, (0, self.growth.astype("f4")[:, None]), 20),
        ):
            x -= mean
            x /= deviation
            np.clip(x, -limit, limit, out=x)
            x[np.isnan(x)] = 0
        return found


def _chunks(total: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, total, size))


def _moments(values: Array, signed: int = 0) -> Array:
    """Mean and deviation of the finite values in each row. The first `signed` rows keep zero."""
    values = values.reshape(len(values), -1)
    result = np.zeros((2, len(values)))
    for i, row in enumerate(values):
        row = row[np.isfinite(row)].astype(float)
        if len(row):
            mean = row.mean() if i >= signed else 0.0
            result[:, i] = mean, np.sqrt(np.mean((row - mean) ** 2))
    return result


def _snap(values: Array, grid: int) -> Array:
    """Round, so that the rounding noise of a change of units cannot send training elsewhere."""
    return (np.rint(values.astype("f4") * grid) / grid).astype("f4")


def _growth(errors: Array) -> Array:
    """A power law in the step through the typical scaled error: steadier than a value per step."""
    steps = np.log(np.arange(1, errors.shape[1] + 1))
    known = np.flatnonzero((errors > 1e-9).any(axis=0))
    if not len(known):
        return np.ones(len(steps))
    columns = [errors[~np.isnan(errors[:, h]), h] for h in known]
    # The median is zero when most forecasts are exact.
    sizes = np.log([max(np.median(x), 0.3 * np.minimum(x, 10).mean()) for x in columns])
    slope = np.polyfit(steps[known], sizes, 1)[0] if len(known) > 1 else 0.0
    line = sizes.mean() + np.clip(slope, 0, 1.5) * (steps - steps[known].mean())
    return np.exp(_snap(line, 64).astype(float))


def _shortened(inputs: KnownAtOrigin, season: int, rng: np.random.Generator) -> KnownAtOrigin:
    """The same rows as if their series were new: backtests hold few such, and the future will."""
    kept = ((2 * max(season, 3) + 1) * rng.random(len(inputs.point)) ** 2).astype(int)

    def cut(x: Array | None) -> Array | None:
        return x if x is None else np.where(np.arange(x.shape[1])[::-1] < kept[:, None], x, np.nan)

    age = None if inputs.age is None else np.minimum(inputs.age, kept)
    return inputs._replace(past=cut(inputs.past), errors=cut(inputs.errors), age=age)


def _prepare(inputs: KnownAtOrigin, errors: Array, season: int) -> Learner:
    """A learner that can build features but has no networks yet."""
    rows = np.linspace(0, len(errors) - 1, min(len(errors), 2000)).astype(int)
    sample = inputs.take(rows)
    scale, size = own_scale(sample, season), magnitude(sample)
    known = scale > 0
    unit = np.median(scale[known] if known.any() else errors[errors > 0])
    known &= size > 0
    ratio = np.median(scale[known] / size[known]) if known.any() and inputs.past is not None else 0
    moments = none = np.empty((2, 0))
    if inputs.covariates is not None and inputs.covariates.size:
        moments = _moments(inputs.covariates.T)
        moments[1, moments[1] <= 1e-9 * np.abs(moments[0])] = np.inf
    return Learner(season, float(unit), float(ratio), moments, none, none, np.empty(0), [])


def _training_rows(
    learner: Learner, inputs: KnownAtOrigin, rng: np.random.Generator
) -> tuple[Features, Array]:
    """Features of every row, then of shortened copies of a tenth; and the row each came from."""
    total = len(inputs.point)
    young = rng.permutation(total)[: total // 10]
    batches = [inputs.take(rows) for rows in _chunks(total, 1024)]
    batches += [
        _shortened(inputs.take(young[rows]), learner.season, rng)
        for rows in _chunks(len(young), 1024)
    ]
    parts = [learner._features(batch) for batch in batches]
    joined = [np.concatenate([part[i] for part in parts], axis=-1) for i in range(4)]
    return Features._make([*joined, parts[0].signed]), np.concatenate([np.arange(total), young])


def learn(
    inputs: KnownAtOrigin, actual: Array, series: Array, origin: Array, season: int = 1
) -> tuple[Learner, Array] | None:
    """Fit to `actual`, (N, H), NaN where unobserved; `series` and `origin` are (N,) integers.

    Returns the learner and each row's quantiles, (N, H, Q), from a network that did not train on
    that row. Returns None if there are too few errors to learn from, or all are zero.
    """
    errors = actual.astype(float) - inputs.point
    seen = np.isfinite(errors)
    errors[~seen] = np.nan
    if not (np.abs(errors[seen]) > 1e-10 * np.abs(actual[seen])).any():
        return None
    total, steps = errors.shape
    ids, index = np.unique(series, return_inverse=True)
    large = len(ids) >= _LARGE_PANEL
    folds = split(series, origin, seen, 2 if large else 4)
    if folds is None:
        return None
    fold, allowed = folds
    # Overlapping windows repeat their actuals, so the distinct ones measure the evidence.
    key = index * (int(np.ptp(origin)) + steps + 1) + origin
    evidence = len(np.unique((key[:, None] + np.arange(steps))[seen]))

    rng = np.random.default_rng(0)
    learner = _prepare(inputs, np.abs(errors), season)
    found, rows = _training_rows(learner, inputs, rng)
    targets = np.clip(errors[rows] / found.scale[:, None], -1e6, 1e6)
    learner.growth = _growth(np.abs(targets[:total]))
    # The 0.1 keeps a feature that hardly varies from being blown up.
    learner.origin_moments, learner.cell_moments = (
        _snap(_moments(x[..., :total], signed) + np.array([[0], [0.1]]), 64)
        for x, signed in zip((found.origin, found.cell), found.signed, strict=True)
    )
    # A few dates cannot tell a lasting direction from a passing one, so hide which rows are
    # mirrored, unless covariates or a floor at zero give errors a reason to be lopsided.
    if evidence < 60 * len(ids) and inputs.covariates is None and np.mean(actual[seen] == 0) < 0.1:
        learner.origin_moments[1, found.signed[0] - 1] = 1e9
    found, targets = learner._standardize(found), targets / learner.growth
    covariates = learner.covariate_moments.shape[1]
    weights = _train(found, targets, allowed[:, rows], covariates, evidence, rng)
    learner.weights = weights if large else [w.astype(float) for w in weights]
    return learner, learner.predict(inputs, fold)


def _train(
    found: Features,
    targets: Array,
    allowed: Array,
    covariates: int,
    evidence: int,
    rng: np.random.Generator,
) -> list[Array]:
    steps, split_at = targets.shape[1], len(found.origin)
    by_origin = np.ascontiguousarray(_snap(found.origin, 256).T)
    by_cell = _snap(np.concatenate([found.cell, found.anchors, targets.T[None]]), 256)
    by_cell = np.ascontiguousarray(by_cell.T).reshape(targets.size, -1)
    count = split_at + len(found.cell)
    pools = [np.flatnonzero(cells) for cells in allowed]
    # Mirrored copies (data, forecasts and errors all negated) keep the networks from learning that
    # whichever way the panel moved during the backtest is the way it always moves.
    mirror = np.ones((split_at + by_cell.shape[1], 1), "f4")
    mirror[: found.signed[0]] = mirror[split_at : split_at + found.signed[1]] = mirror[count:] = -1

    def draw() -> tuple[Array, Array, Array]:
        cells = np.array([pool[rng.integers(len(pool), size=_BATCH)] for pool in pools])
        batch = np.concatenate([by_origin.take(cells // steps, 0), by_cell.take(cells, 0)], axis=2)
        batch = batch.swapaxes(1, 2)
        batch[..., : _BATCH // 4] *= mirror
        return batch[:, :count], batch[:, count:-1], batch[:, -1:]

    # Less evidence gets fewer updates and more decay; the constants come from validation splits.
    size = evidence / 6000
    updates = int(np.clip(450 * size**0.5, 100, 1500))
    return network.train(
        draw, covariates, updates, decay=min(1.5 * size ** (-0.65 if size < 1 else -0.15), 50)
    )


def band(quantiles: Array, coverage: float) -> tuple[Array, Array, Array]:
    """Lower bound, centre and upper bound for a central `coverage` between 0 and 1.

    Interpolates between the learned quantiles, and holds at the nearest pair outside them: only
    the shape matters, since calibration sets the width.
    """
    middle, normal = len(QUANTILES) // 2, NormalDist().inv_cdf
    grid = [normal(q) for q in QUANTILES[middle + 1 :]]
    place = float(np.interp(normal(0.5 + coverage / 2), grid, range(1, middle + 1)))
    inner = min(int(place), middle - 1)
    lower, upper = (
        quantiles[..., i] + (place - inner) * (quantiles[..., i + side] - quantiles[..., i])
        for side, i in ((-1, middle - inner), (1, middle + inner))
    )
    return lower, quantiles[..., middle], upper
