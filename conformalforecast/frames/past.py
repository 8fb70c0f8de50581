"""Frames of past dates, as the actuals and the covariates that they hold."""

from __future__ import annotations

from conformalforecast.core.history import History, Past
from conformalforecast.frames.covariates import read_covariates
from conformalforecast.frames.panel import Panel
from conformalforecast.frames.reader import history_of, read_history
from conformalforecast.frames.rows import Rows
from conformalforecast.frames.schema import Schema


def past_of(schema: Schema, rows: Rows | None, actuals: History | None = None) -> Past:
    """The actuals of some rows, with their covariates."""
    if rows is None:
        return Past()
    actuals = history_of(rows) if actuals is None else actuals
    histories = {
        name: History.scatter(rows.series, rows.dates, values.astype(float))
        for name, values in read_covariates(schema, rows).items()
    }
    return Past(actuals, covariates=histories)


def past_of_panel(schema: Schema, panel: Panel) -> tuple[Schema, Past]:
    """A forecaster's history, with its series and dates numbered as the schema does."""
    if panel.grid != schema.grid:
        rows = read_history(schema, panel.frame.to_native(), "The history", [schema.names.target])
        return rows.schema, past_of(rows.schema, rows)
    codes, schema = schema.with_ids(panel.schema.ids)
    actuals = panel.history.recoded(codes)
    if not schema.inputs.covariates:
        return schema, Past(actuals)
    return schema, past_of(schema, panel.rows(codes), actuals)
