"""What the columns of users' frames are called. Names follow Nixtla's libraries."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Frame, is_numeric

_QUANTILE = r"(?:-lo-|-hi-|-q-|_ql)\d+(?:\.\d+)?"
_SUFFIX = rf"(-median|-total|(-raw)?{_QUANTILE})$"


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


def raw_names(columns: Iterable[str], model: str) -> dict[str, str]:
    """The columns that look like calibrated ones, with the names that say they are the model's own."""
    pattern = re.compile(re.escape(model) + _QUANTILE)
    found = [column for column in columns if pattern.fullmatch(str(column))]
    return {column: raw_name(column, model) for column in found}


def raw_name(column: str, model: str) -> str:
    return f"{model}-raw{column.removeprefix(model)}"


def has_raw_columns(columns: Iterable[str], model: str) -> bool:
    """Whether a frame is a result, whose other interval columns are not the model's own."""
    return bool(raw_names(columns, f"{model}-raw"))


def own_quantile_columns(columns: Sequence[str], model: str) -> dict[float, str]:
    """Like `quantile_columns`, but never those that we added to a result."""
    if not has_raw_columns(columns, model):
        return quantile_columns(columns, model)
    median = quantile_columns(set(columns) & {f"{model}-median"}, model)
    return dict(sorted((quantile_columns(columns, f"{model}-raw") | median).items()))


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


def find_model(requested: str | None, frame: Frame, other_uses: Iterable[str | None]) -> str:
    """The requested forecast column of a frame, or the only one that it can be."""
    columns = frame.columns
    if requested is not None and (requested in columns or quantile_columns(columns, requested)):
        return requested
    unused = [column for column in columns if column not in other_uses]
    numeric = [column for column in unused if is_numeric(frame[column])]
    filled = [column for column in numeric if frame[column].null_count() < len(frame)]
    models = list(dict.fromkeys(re.sub(_SUFFIX, "", str(column)) for column in filled or unused))
    with_quantiles = [model for model in models if quantile_columns(columns, model)]
    if requested is None and len(with_quantiles) == 1:
        return with_quantiles[0]
    return choose_model(requested, models, "model")
