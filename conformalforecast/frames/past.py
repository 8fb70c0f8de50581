"""Frames of past dates, as the actuals and the covariates that they hold."""

from __future__ import annotations

from typing import Any

from conformalforecast.core.history import History, Past
from conformalforecast.frames.panel import Panel
from conformalforecast.frames.pivot import read_covariates
from conformalforecast.frames.reader import Rows, read_history
from conformalforecast.frames.schema import Schema


def read_past(schema: Schema, native: Any) -> tuple[Schema, Rows | None, Past]:
    """A `history=` argument, which may be None, with the schema that knows its series."""
    if native is None:
        return schema, None, Past()
    rows, actuals = read_history(schema, native)
    schema, past = past_of(rows.schema, rows, actuals)
    return schema, rows, past


def past_of(schema: Schema, rows: Rows, actuals: History) -> tuple[Schema, Past]:
    """Actuals, with the covariates of the rows that they were read from."""
    covariates, schema = read_covariates(schema, rows)
    histories = {
        name: History.scatter(rows.series, rows.dates, values.astype(float))
        for name, values in covariates.items()
    }
    return schema, Past(actuals, covariates=histories)


def past_of_panel(schema: Schema, panel: Panel) -> tuple[Schema, Past]:
    """A forecaster's history, with its series numbered as the schema does."""
    codes, schema = schema.with_ids(panel.schema.ids)
    actuals = panel.history.recoded(codes)
    if not schema.inputs.covariates:
        return schema, Past(actuals)
    return past_of(schema, panel.rows(codes), actuals)
