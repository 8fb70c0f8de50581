"""Which columns of a frame are models, and which hold their quantiles."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw

from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.columns import Frame, is_numeric, require_columns
from conformalforecast.frames.naming import (
    bare_quantile_columns,
    choose_model,
    model_of,
    quantile_columns,
    rounded,
)

Models = str | Sequence[str] | None
"""One model, several, or None for all."""
QuantileCols = Mapping[float, Any] | None

_UNNAMED = "model"
# What `to_csv` and `read_csv` make of an index.
_SAVED_INDEX = re.compile(r"Unnamed: \d+|")


def choose_models(requested: Models, available: Sequence[str]) -> list[str]:
    """The requested models, or all."""
    listed = available if requested is None else _listed(requested)
    if not listed:
        raise InvalidInput(f"There is no model to serve. Set `model` to one of {list(available)}.")
    if len(set(listed)) < len(listed):
        raise InvalidInput(f"model lists a model twice: {listed}.")
    return [choose_model(name, available, "model") for name in listed]


def find_models(
    requested: Models,
    frame: Frame,
    other_uses: Iterable[str | None],
    quantile_cols: QuantileCols = None,
    *,
    covariates: Collection[str] = (),
    need_quantiles: bool = False,
) -> dict[str, dict[float, str]]:
    """Each model, with any quantile columns of its that do not bear its name.

    With none requested, every further column of numbers is a model, but for the known `covariates`,
    and for columns with no quantiles if those are needed.
    """
    columns, given = frame.columns, _read_quantile_cols(quantile_cols, frame)
    loose = given or bare_quantile_columns(columns)
    unused = [name for name in columns if name not in (*other_uses, *loose.values())]
    if requested is None:
        found = _forecast_columns(frame, unused)
        found = [name for name in found if name not in covariates] or found
        if need_quantiles and not given:
            found = [name for name in found if quantile_columns(columns, name)] or found
        if not (found or loose):
            raise InvalidInput(
                f"None of the columns {columns} holds forecasts. If the forecasts bear the name of the "
                "actuals, rename them. If they are not numbers, convert them."
            )
        models = found or [_UNNAMED]
    else:
        named = _listed(requested)
        present = [m for m in named if m in columns or quantile_columns(columns, str(m))]
        available = present if len(present) == len(named) else _forecast_columns(frame, unused)
        # Where quantiles are all that there is, the name is the user's to choose.
        models = choose_models(requested, available or named * bool(loose))
    lacking = [model for model in models if not quantile_columns(columns, model)]
    if len(models) > 1 and (given or (loose and lacking and need_quantiles)):
        raise InvalidInput(
            f"The quantile columns {list(loose.values())} can be those of one model only. Set "
            f"`model` to one of {models}."
        )
    is_theirs = given or (len(models) == 1 and lacking)
    return {model: loose if is_theirs else {} for model in models}


def require_models(native: Any, models: Sequence[str]) -> None:
    """Refuse a frame that holds only some of a calibrator's models."""
    held = set(map(model_of, getattr(native, "columns", ())))
    present = [model for model in models if model_of(model) in held]
    if present and (absent := [model for model in models if model not in present]):
        raise InvalidInput(
            f"forecast_df has no column {absent[0]!r}, which was calibrated as a model. If it is none, "
            f"calibrate with model={present}. To serve one model alone, use fitted[{present[0]!r}]."
        )


def _listed(requested: Any) -> list[str]:
    is_one = isinstance(requested, str) or not isinstance(requested, Iterable)
    return [requested] if is_one else list(requested)


def _forecast_columns(frame: Frame, columns: Sequence[str]) -> list[str]:
    numeric = [
        name
        for name in columns
        if is_numeric(frame[name])
        and frame[name].dtype != nw.Boolean
        and not _SAVED_INDEX.fullmatch(str(name))
    ]
    filled = [name for name in numeric if frame[name].null_count() < len(frame)]
    # A lone column of text may be a forecast, and reading it will say what is wrong.
    return list(dict.fromkeys(map(model_of, filled or (columns if len(columns) == 1 else []))))


def _read_quantile_cols(given: QuantileCols, frame: Frame) -> dict[float, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInput(
            f"quantile_cols must be a dict such as {{0.1: 'lower', 0.9: 'upper'}}; got {given!r}."
        )
    found = {
        rounded(check_between(probability, "A key of quantile_cols", 0, 1)): str(name)
        for probability, name in given.items()
    }
    require_columns(frame, "The frame", found.values())
    return dict(sorted(found.items()))
