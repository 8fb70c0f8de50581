"""What the columns of users' frames are called. Names follow Nixtla's libraries."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from conformalforecast.core.errors import InvalidInput

SAMPLE_ID = "sample_id"
"""The column that numbers sample paths, as in Nixtla's `simulate`."""

_QUANTILE = r"(?:-lo-|-hi-|-q-|_ql)\d+(?:\.\d+)?"
_SUFFIX = rf"(-median|-total|-spread|(-raw)?{_QUANTILE})$"
_PROBABILITY = r"0?\.\d*[1-9]\d*"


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


def model_of(column: str) -> str:
    return re.sub(_SUFFIX, "", str(column))


def quantile_columns(columns: Iterable[str], model: str) -> dict[float, str]:
    """The columns that bear the model's name and a quantile's, by rising probability."""
    columns = list(columns)
    in_percent = {rounded(p / 100): name for p, name in _numbered(columns, f"{model}-q-").items()}
    found = in_percent | _bound_columns(columns, model)
    return {p: found[p] for p in sorted(found) if 0 < p < 1}


def bare_quantile_columns(columns: Iterable[str]) -> dict[float, str]:
    """Columns that are named by a probability alone, as Chronos and AutoGluon write them."""
    found = {rounded(float(c)): c for c in columns if re.fullmatch(_PROBABILITY, str(c))}
    return dict(sorted(found.items()))


def _bound_columns(columns: Sequence[str], model: str) -> dict[float, str]:
    """The quantile columns that Nixtla's forecasts with a `level` or a quantile loss have."""
    found = {0.5: f"{model}-median"} if f"{model}-median" in columns else {}
    found |= {rounded(p): name for p, name in _numbered(columns, f"{model}_ql").items()}
    for side, sign in (("lo", -1), ("hi", 1)):
        levels = _numbered(columns, f"{model}-{side}-")
        found |= {rounded(0.5 + sign * level / 200): name for level, name in levels.items()}
    return found


def _numbered(columns: Iterable[str], prefix: str) -> dict[float, str]:
    pattern = re.compile(re.escape(prefix) + r"(\d+(?:\.\d+)?)")
    return {float(match[1]): name for name in columns if (match := pattern.fullmatch(str(name)))}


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


def interval_columns(
    columns: Sequence[str], model: str, others: Mapping[float, str] | None = None
) -> dict[float, tuple[str, str]]:
    """The model's (lower, upper) columns, by rising level, or those of its `others` quantiles.

    Columns such as `m-q-10` only make intervals where there are no others.
    """
    if others:
        return _paired(others)
    return _paired(_bound_columns(columns, model)) or _paired(quantile_columns(columns, model))


def _paired(found: Mapping[float, str]) -> dict[float, tuple[str, str]]:
    return {
        rounded(200 * probability - 100): (found[rounded(1 - probability)], upper)
        for probability, upper in sorted(found.items())
        if probability > 0.5 and rounded(1 - probability) in found
    }


def choose_model(requested: str | None, available: Sequence[str], option: str) -> str:
    """The requested model, or the only one."""
    if requested is None and len(available) == 1:
        return available[0]
    if requested is None or requested not in available:
        raise InvalidInput(f"Set `{option}` to one of {list(available)}; got {requested!r}.")
    return requested
