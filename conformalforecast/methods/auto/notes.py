"""What is kept of a blend to judge its sources by later. The ledger holds weeks of it, so it is small."""

from __future__ import annotations

import numpy as np

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.methods.auto.blend import Blend
from conformalforecast.methods.auto.support import NEAR_FLOOR, evenly_spread
from conformalforecast.methods.auto.weights import Opinions, Trial

_LARGEST_HALF = 60_000
# Where the parts of the note "relative" end.
_ENDS = [4, 8, 9, 10, 14]


def notes_of(blend: Blend) -> Arrays:
    """The blend's centre and width, and all else relative to those, in half precision."""
    opinions, width = blend.opinions, blend.width[..., None]
    parts = [
        (opinions.centres - blend.centre[..., None]) / width,
        opinions.widths / width,
        opinions.least[..., None] / width,
        (blend.is_whole / blend.unit)[..., None] / width,
        opinions.credits,
        blend.shape,
    ]
    relative = np.concatenate(parts, axis=-1, dtype=np.float32).clip(-_LARGEST_HALF, _LARGEST_HALF)
    placed = np.stack([blend.centre * blend.unit, blend.width * blend.unit], axis=-1)
    return {"placed": placed.astype(np.float32), "relative": relative.astype(np.float16)}


def trial_of(
    notes: Arrays, error: Array, is_on_floor: Array, series: Array, date: Array, reach: Array
) -> Trial:
    """From the notes of single cells, and what came of them."""
    centre, width = notes["placed"].astype(float).T
    parts = np.split(notes["relative"].astype(float), _ENDS, axis=1)
    centres, widths, least, grain, credits, shape = parts
    spread, grain = evenly_spread(series, date), grain[:, 0]
    # An actual on a floor stands for everything up to where bounds stop being put on the floor.
    top_of_floor = np.where(grain > 0, grain / 2, NEAR_FLOOR)
    actual = (error - centre) / width + np.where(is_on_floor, top_of_floor, (spread - 0.5) * grain)
    # Half precision rounds the smallest to zero.
    opinions = Opinions(centres, widths, credits.clip(1e-9), least[:, 0].clip(1e-6), reach)
    return Trial(opinions, shape, actual, np.where(is_on_floor, spread, 1))
