"""Column names, as Nixtla's libraries write them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.records import Saved

_SUFFIX = r"(-median|(-lo-|-hi-|-q-|_ql)[\d.]+)$"


@dataclass(frozen=True)
class Names(Saved):
    """What the user's frames call the key columns."""

    id: str = "unique_id"
    time: str = "ds"
    target: str = "y"
    cutoff: str = "cutoff"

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


def interval_columns(columns: Iterable[str], model: str) -> dict[float, tuple[str, str]]:
    """The model's (lower, upper) columns, by rising level."""
    found = quantile_columns(columns, model)
    return {
        rounded(200 * probability - 100): (found[rounded(1 - probability)], upper)
        for probability, upper in found.items()
        if probability > 0.5 and rounded(1 - probability) in found
    }


def is_quantile_column(column: str) -> bool:
    return bool(re.search(_SUFFIX, column))


def choose_model(requested: str | None, available: Sequence[str], option: str) -> str:
    """The requested model, or the only one."""
    if requested is None and len(available) == 1:
        return available[0]
    if requested is None or requested not in available:
        raise InvalidInput(f"Set `{option}` to one of {list(available)}; got {requested!r}.")
    return requested


def find_model(requested: str | None, columns: Sequence[str], names: Names) -> str:
    """The requested forecast column of a frame, or the only one that it can be."""
    stems = [re.sub(_SUFFIX, "", str(column)) for column in columns if column not in names.keys]
    models = list(dict.fromkeys(stems))
    with_quantiles = [model for model in models if quantile_columns(columns, model)]
    if requested is None and len(with_quantiles) == 1:
        return with_quantiles[0]
    return choose_model(requested, columns if requested in columns else models, "model")
