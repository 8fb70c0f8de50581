"""Reading a frame of sample paths, and reducing the paths to a few figures for each forecast."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from conformalforecast.core.arrays import Array, offsets_of, split_by
from conformalforecast.core.distribution_scores import sample_crps, sample_pit
from conformalforecast.frames.columns import compact, factorize, is_numeric, numbers
from conformalforecast.frames.models import Models, find_models
from conformalforecast.frames.naming import SAMPLE_ID, total_column
from conformalforecast.frames.reader import read_keys
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema


@dataclass(frozen=True)
class PathScores:
    """What only the paths can tell about each forecast. NaN where it has none."""

    crps: Array
    pit_low: Array
    pit_high: Array


@dataclass(frozen=True)
class Paths:
    """The rows of a frame of paths, gathered by forecast: a series, a cutoff and a date."""

    rows: Rows
    forecast: Array
    """The number of each row's forecast."""
    order: Array
    """The rows, sorted by forecast."""
    first: Array
    """A row of each forecast."""

    @classmethod
    def read(cls, schema: Schema, native: Any) -> Paths | None:
        """None unless the frame has a `sample_id` that tells apart the rows of one forecast."""
        has_samples = nw.dependencies.is_into_dataframe(native) and SAMPLE_ID in native.columns
        if not has_samples or SAMPLE_ID in schema.names.keys:
            return None
        rows = read_keys(schema, native, "frame", [], cutoffs=True)
        forecast = rows.series
        for times in filter(None, (rows.cutoffs, rows.times)):
            forecast, _ = compact(forecast * len(times.distinct) + times.codes)
        counts = np.bincount(forecast)
        if counts.max() == 1:
            return None

        sample, samples = factorize(rows.frame[SAMPLE_ID], is_key=True)
        places, distinct = compact(forecast * len(samples) + sample)
        if len(distinct) < len(places):
            rows.refuse(
                np.bincount(places)[places] > 1,
                f"two rows of one {SAMPLE_ID!r}",
                f"Keep one, or add the {schema.names.id!r} or {schema.names.cutoff!r} column that "
                "tells them apart.",
            )
        order = np.empty_like(places)
        order[places] = np.arange(len(places))
        paths = cls(rows, forecast, order, order[offsets_of(counts)[:-1]])
        if (target := schema.names.target) in rows.frame.columns:
            advice = "Give every path of a forecast the same actual."
            rows.refuse(paths._differs(target), f"paths with different {target!r}", advice)
        return paths

    def one_row_each(self) -> Any:
        """A frame with a row for each forecast."""
        return self.rows.frame[self.first].drop(SAMPLE_ID).to_native()

    def models(self, requested: Models, covariates: Collection[str]) -> list[str]:
        """By default the columns of numbers that differ between paths, if any do."""
        frame, others = self.rows.frame, [*self.rows.schema.names.keys, SAMPLE_ID]
        if requested is None:
            numeric = [c for c in frame.columns if c not in others and is_numeric(frame[c])]
            constant = [name for name in numeric if not self._differs(name).any()]
            others += constant if constant != numeric else []
        return list(find_models(requested, frame, others, covariates=covariates))

    def reduced(
        self, model: str, actual: Array, probabilities: Sequence[float]
    ) -> tuple[dict[float, Array], PathScores]:
        """Each forecast's quantiles and scores. Missing values of a path are left out."""
        total = total_column(model)
        values = self.rows.finite(total if total in self.rows.frame.columns else model)
        is_known = ~np.isnan(values)
        counts = np.bincount(self.forecast[is_known], minlength=len(self.first))
        values, starts = values[self.order[is_known[self.order]]], offsets_of(counts)

        quantiles = np.full((len(probabilities), len(counts)), np.nan)
        crps, low, high = np.full((3, len(counts)), np.nan)
        for count, chosen in split_by(counts):
            if not count:
                continue
            samples = values[starts[chosen, None] + np.arange(count)]
            samples.sort(axis=1)
            crps[chosen] = sample_crps(actual[chosen], samples)
            low[chosen], high[chosen] = sample_pit(actual[chosen], samples)
            # With NumPy's default, the 90% interval of 100 true paths would cover only 88%.
            quantiles[:, chosen] = np.quantile(samples, probabilities, axis=1, method="weibull")
        return dict(zip(probabilities, quantiles, strict=True)), PathScores(crps, low, high)

    def _differs(self, column: str) -> Array:
        """The rows whose value is not that of their forecast's first row."""
        values = numbers(self.rows.frame[column])
        first = values[self.first][self.forecast]
        return (values != first) & ~(np.isnan(values) & np.isnan(first))
