"""Covariates: what each column means is settled at calibration, and never changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformalforecast.core.arrays import Array, Arrays
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import BLANK_LABEL, COVARIATE, UNKNOWN_LABEL
from conformalforecast.frames.columns import Frame, factorize, is_numeric, require_columns
from conformalforecast.frames.labels import encode, refuse_unrepeated
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema


def with_covariates(
    schema: Schema, backtest: Frame, history: Frame | None, read_by_model: Sequence[str] = ()
) -> Schema:
    """The named covariates or else the model's. Those that hold no numbers get their labels."""
    named = schema.inputs.covariates
    covariates = sorted(set(read_by_model if named is None else named))
    if own := set(covariates) & {schema.names.target, schema.model}:
        raise InvalidInput(f"{own.pop()!r} is the actual or the forecast, so it is no covariate.")
    require_columns(backtest, "cv_df", covariates)
    labels = {}
    for name in covariates:
        columns = [f[name] for f in (backtest, history) if f is not None and name in f.columns]
        if not all(map(is_numeric, columns)):
            labels[name] = np.empty(0)
            for column in columns:
                labels[name] = encode(labels[name], factorize(column)[1], name)[1]
            if named is not None:
                refuse_unrepeated(
                    f"The covariate {name!r}", len(labels[name]), max(map(len, columns))
                )
    inputs = replace(schema.inputs, covariates=tuple(covariates))
    return replace(schema, inputs=inputs, covariate_labels=labels)


def read_covariates(schema: Schema, rows: Rows) -> Arrays:
    """Those that the frame has, as numbers or as the whole-number codes of labels."""
    found = {}
    for name in schema.inputs.covariates or ():
        if name in rows.frame.columns:
            known = schema.covariate_labels.get(name)
            found[COVARIATE + name] = (
                rows.finite(name) if known is None else _codes(rows, name, known)
            )
    return found


def require_covariates(schema: Schema, rows: Rows) -> None:
    absent = [name for name in schema.named_covariates if name not in rows.frame.columns]
    if absent:
        raise InvalidInput(
            f"{rows.name} has no column {absent[0]!r}, which is one of the covariates. Add it, to "
            "X_df if you call `forecast`, with NaN where it is not known."
        )


def _codes(rows: Rows, name: str, known: Array) -> Array:
    codes, distinct = factorize(rows.frame[name])
    positions, _ = encode(known, distinct, name)
    labels = np.where(positions < len(known), positions + 1, UNKNOWN_LABEL)
    return np.append(labels, BLANK_LABEL)[codes]
