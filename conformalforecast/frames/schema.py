"""What users' columns are called and what they hold. Names follow Nixtla's libraries."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Frame, require_columns
from conformalforecast.frames.time import Grid

_SUFFIX = r"(-median|(-lo-|-hi-|-q-|_ql)[\d.]+)$"


@dataclass(frozen=True)
class Names:
    """What the user's frames call the key columns."""

    id: str = "unique_id"
    time: str = "ds"
    target: str = "y"
    cutoff: str = "cutoff"

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, str]) -> Names:
        """From any of `id_col`, `time_col`, `target_col` and `cutoff_col`."""
        if unknown := set(keywords) - {"id_col", "time_col", "target_col", "cutoff_col"}:
            raise InvalidInput(f"Unexpected arguments {sorted(unknown)}.")
        return cls(**{name.removesuffix("_col"): value for name, value in keywords.items()})

    @property
    def keys(self) -> tuple[str, str, str, str]:
        return self.id, self.time, self.target, self.cutoff


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a method reads besides the point forecast and the actual. See `Method.inputs`.

    Args:
        quantiles: The probabilities of the model's quantiles that the score needs, rising.
        by: The column whose values are calibrated apart.
        columns: Numeric columns that every forecast must come with.
        optional_columns: The same, but only if the backtest has them.
        covariates: Columns that are read where present. None stands for all further columns of a
            frame, or for those that an adapter knows in advance.
        own_band: Whether the model's own interval is read where present.
        newest_errors: Whether the latest errors are read, those of unfinished windows included.

    Examples:
        >>> from conformalforecast import ConformalizedQuantileRegression
        >>> inputs = ConformalizedQuantileRegression(level=80, by="store").inputs
        >>> inputs.quantiles, inputs.by
        ((0.1, 0.9), 'store')
    """

    quantiles: tuple[float, ...] = ()
    by: str | None = None
    columns: tuple[str, ...] = ()
    optional_columns: tuple[str, ...] = ()
    covariates: tuple[str, ...] | None = ()
    own_band: bool = False
    newest_errors: bool = False


@dataclass(frozen=True)
class Schema:
    """The columns that a calibrator reads, and the labels that it has met in them.

    A label's position is its code, and codes never change. Reading a frame that has new labels
    gives a new schema, which a calibrator adopts only once its call has succeeded.
    """

    names: Names = field(default_factory=Names)
    grid: Grid | None = None
    """None until a frame has been read."""
    ids: Array = field(default_factory=lambda: np.empty(0))
    phases: Array = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """What all times of one series have in common, such as the weekday of weekly data."""
    model: str = "model"
    backend: str = "pandas"
    inputs: Inputs = field(default_factory=Inputs)
    """The method's, with the optional columns and the covariates settled."""
    band: tuple[str, ...] = ()
    """The columns of the model's own quantiles, by rising probability."""
    categories: Mapping[str, Array] = field(default_factory=dict)
    static_groups: Array | None = None
    """Each series' group, if the `by` column never varied within a series."""

    @property
    def season_length(self) -> int:
        """The usual cycle at the data's frequency, or 1 where there are no dates."""
        return self.grid.season_length() if self.grid else 1

    def dates_in(self, days: float) -> float | None:
        """How many dates so many days hold, or None where dates are only numbers."""
        return self.grid.dates_in(days) if self.grid else None

    @property
    def band_levels(self) -> tuple[float, ...]:
        return tuple(quantile_columns(self.band, self.model))

    def name_of(self, series: int) -> str:
        """An id, as messages show it."""
        return repr(self.ids[series : series + 1].tolist()[0])

    def with_ids(self, distinct: Any) -> tuple[Array, Schema]:
        """The codes of distinct ids, and the schema that knows them all."""
        codes, ids = encode(self.ids, distinct, self.names.id)
        return codes, replace(self, ids=ids)

    def for_method(self, inputs: Inputs, model: str, available: Sequence[str]) -> Schema:
        """Reading these inputs, and the optional ones among the available columns."""
        optional = tuple(name for name in inputs.optional_columns if name in available)
        inputs = replace(inputs, columns=inputs.columns + optional, optional_columns=())
        return replace(self, model=model, inputs=inputs)

    def for_backtest(self, frame: Frame, known_ahead: Sequence[str] | None = None) -> Schema:
        """With the kind of frame, the model's own band and the covariates that a backtest has."""
        band: tuple[str, ...] = ()
        if self.inputs.own_band:
            band = tuple(quantile_columns(frame.columns, self.model).values())
        covariates = known_ahead if self.inputs.covariates is None else self.inputs.covariates
        if covariates is None:
            covariates = [
                name
                for name in frame.columns
                if isinstance(name, str)
                and name not in (*self.names.keys, self.model)
                and not (re.search(_SUFFIX, name) or frame[name].dtype.is_temporal())
            ]
        require_columns(frame, "cv_df", covariates)
        inputs = replace(self.inputs, covariates=tuple(sorted(covariates)))
        return replace(self, backend=frame.implementation.value, inputs=inputs, band=band)

    def for_other_series(self) -> Schema:
        """The same columns, categories and time grid, with no ids yet."""
        groups = None if self.static_groups is None else self.static_groups[:0]
        return replace(self, ids=self.ids[:0], phases=self.phases[:0], static_groups=groups)


def encode(known: Array, distinct: Any, column: str) -> tuple[Array, Array]:
    """The codes of distinct labels, and the known labels followed by the new ones, sorted."""
    import pandas as pd

    given = np.asarray(distinct)
    given = given.astype({"b": np.int64, "U": object}.get(given.dtype.kind, given.dtype))
    codes = pd.Index(known).get_indexer(given)
    new = np.flatnonzero(codes < 0)
    if not len(new):
        return codes, known
    try:
        new = new[np.argsort(given[new], kind="stable")]
        sorted([*known[:1], given[new[0]]])
    except TypeError:
        examples = [*known[:1].tolist(), *given[new[[0, -1]]].tolist()]
        raise InvalidInput(
            f"Column {column!r} mixes types, within a frame or between frames: {examples}. "
            "Give it one type everywhere."
        ) from None
    codes[new] = len(known) + np.arange(len(new))
    return codes, np.concatenate([known, given[new]]) if len(known) else given[new]


def rounded(probability: float) -> float:
    """Without the floating-point dust that would keep equal quantiles or levels apart."""
    return round(float(probability), 10)


def bound_column(model: str, side: str, level: float) -> str:
    return f"{model}-{side}-{level:.10g}"


def model_quantile_column(model: str, probability: float) -> str:
    if probability == 0.5:
        return f"{model}-median"
    side = "lo" if probability < 0.5 else "hi"
    return bound_column(model, side, rounded(abs(200 * probability - 100)))


def calibrated_quantile_column(model: str, probability: float) -> str:
    return f"{model}-q-{100 * probability:.10g}"


def total_column(model: str) -> str:
    """The running total of the point forecast. It marks a frame's bounds as cumulative."""
    return f"{model}-total"


def quantile_columns(columns: Iterable[str], model: str) -> dict[float, str]:
    """The model's quantile columns, by rising probability."""
    found = {}
    pattern = re.compile(re.escape(model) + r"(?:-median|(-lo-|-hi-|_ql)(\d+(?:\.\d+)?))")
    for column in columns:
        if match := pattern.fullmatch(str(column)):
            kind, number = match[1], float(match[2] or 0)
            sign = -1 if kind == "-lo-" else 1
            found[rounded(number if kind == "_ql" else 0.5 + sign * number / 200)] = column
    return dict(sorted(found.items()))


def interval_columns(columns: Iterable[str], model: str) -> dict[float, tuple[str, str]]:
    """The model's (lower, upper) columns, by rising level."""
    found = quantile_columns(columns, model)
    return {
        rounded(200 * probability - 100): (found[rounded(1 - probability)], upper)
        for probability, upper in found.items()
        if probability > 0.5 and rounded(1 - probability) in found
    }


def choose_model(requested: str | None, available: Sequence[str], option: str) -> str:
    """The requested model, or the only one."""
    if requested is None and len(available) == 1:
        return available[0]
    if requested is None or requested not in available:
        raise InvalidInput(f"Set `{option}` to one of {list(available)}; got {requested!r}.")
    return requested


def find_model(requested: str | None, columns: Sequence[str], names: Names) -> str:
    """The requested forecast column of a frame, or the only one that it can be."""
    if requested is not None and requested in columns:
        return requested
    stems = [re.sub(_SUFFIX, "", str(column)) for column in columns if column not in names.keys]
    models = list(dict.fromkeys(stems))
    with_quantiles = [model for model in models if quantile_columns(columns, model)]
    if requested is None and len(with_quantiles) == 1:
        return with_quantiles[0]
    return choose_model(requested, models, "model")
