"""Training examples: made-up histories of any length, and what came after them."""

from typing import NamedTuple

import numpy as np

from conformalforecast.methods.auto.network.cycles import long_season
from conformalforecast.methods.auto.network.features import features, history_length
from training.generator import generate

# How often each season is drawn. Other seasons, up to 200, share what is left.
SEASONS = {1: 5, 4: 3, 5: 1, 7: 4, 12: 6, 24: 5, 52: 2}
OTHER_SEASONS = (2, 3, 6, 8, 10, 13, 26, 30, 48, 48, 48, 96)
STEPS = 6
ORIGINS = 256


class Examples(NamedTuple):
    origin: np.ndarray
    cell: np.ndarray
    anchors: np.ndarray
    target: np.ndarray
    floor: np.ndarray


def mixed_examples(rng: np.random.Generator) -> Examples:
    """Some thousands of origins, with every season in its share."""
    seasons = [season for season, count in SEASONS.items() for _ in range(count)]
    seasons += [int(rng.choice(OTHER_SEASONS)), int(rng.choice([48, 2 * 100 ** rng.random()]))]
    return joined([examples(rng, season) for season in seasons])


def joined(parts: list[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def examples(rng: np.random.Generator, season: int) -> Examples:
    length = history_length(season)
    horizon = int(np.clip(8 * season, 24, 200)) if rng.random() < 0.85 else max(400, 3 * season)
    windows = _windows(length, horizon, season)
    ages = _ages(rng, len(windows), length, season)
    past = np.where(np.arange(length)[::-1] < ages, windows[:, :length], np.nan)

    # One step from each stretch of the horizon, on a log scale, and rarely far past the series' age.
    places = (np.arange(STEPS) + rng.random((len(windows), STEPS))) / STEPS
    steps = (np.clip(ages, 8, horizon) ** places**0.8).astype(int)
    found = features(past, steps, season)
    target, floor = found.targets(np.take_along_axis(windows[:, length:], steps - 1, axis=1))
    return Examples(found.origin, found.cell, found.anchors, target, floor)


def _windows(length: int, horizon: int, season: int) -> np.ndarray:
    """Histories with their futures. Long series cost more to make, so more are cut from each."""
    cuts, gap = (4, 7) if length < 500 else (8, 37)
    panel = generate(ORIGINS // cuts, length + horizon + gap * cuts, season, long_season(season))
    windows = np.concatenate([panel[:, gap * n :][:, : length + horizon] for n in range(cuts)])
    return windows[~np.isnan(windows[:, length - 1])]


def _ages(rng: np.random.Generator, count: int, length: int, season: int) -> np.ndarray:
    """How many dates each series has had: a full history, a few cycles, or hardly any."""
    kind, place = rng.random((2, count, 1))
    shortest = np.where(kind < 0.08, 1, max(12, 1.5 * season))
    return np.where(kind > 0.65, length, shortest * (length / shortest) ** place)
