"""The parts of a calibrator as the plain data of the current file format, and back.

The keys here and in each `_saved_state` are the format. Attributes can be renamed freely.
"""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from conformalforecast.calibration.batches import Batch
from conformalforecast.calibration.evidence import Evidence
from conformalforecast.calibration.fitted import FittedModel
from conformalforecast.calibration.journal import Checkpoint, Journal
from conformalforecast.calibration.ledger import Ledger
from conformalforecast.calibration.options import Options
from conformalforecast.core.arrays import offsets_of
from conformalforecast.core.distribution import Issued
from conformalforecast.core.engine import Engine, LoadContext
from conformalforecast.core.history import History, Past
from conformalforecast.core.paths import ErrorPaths
from conformalforecast.core.pooling import Pooling
from conformalforecast.core.saved import State, from_plain, to_plain
from conformalforecast.core.vintages import Vintage, Vintages
from conformalforecast.frames.closures import Closures
from conformalforecast.frames.grid import Grid
from conformalforecast.frames.naming import Names
from conformalforecast.frames.schema import Schema


def save(
    path: str | os.PathLike[str], method: Options, models: list[FittedModel], replacing: str | None
) -> str:
    """Returns the edition of the file, as `load` does."""
    from conformalforecast.storage.format import write

    state = {"method": method, "models": list(map(_model_state, models))}
    return write(to_plain(state), path, replacing)


def load(path: str | os.PathLike[str]) -> tuple[Options, list[FittedModel], str]:
    from conformalforecast.storage.format import read, refusing_damage

    plain, edition = read(path)
    with refusing_damage(path):
        method = from_plain(plain["method"])
        return method, [_model(saved, method) for saved in plain["models"]], edition


def _model_state(model: FittedModel) -> State:
    schema, evidence, past, paths = model.schema, model.evidence, model.past, model.paths
    return {
        "columns": _columns_state(schema),
        "grid": schema.grid and _grid_state(schema.grid),
        "series": {"ids": schema.ids, "phases": schema.phases, "groups": schema.static_groups},
        "vintages": [_vintage_state(member, model.method) for member in model.engine.members],
        "evidence": {
            "scores": evidence.counts,
            "last_origin": evidence.last_origin,
            "last_date": evidence.last_date,
            "served_groups": evidence.served_groups,
            "rhythm": evidence.rhythm,
        },
        "history": _history_state(past.actuals),
        "error_history": _history_state(past.errors),
        "covariate_history": [[name, _history_state(h)] for name, h in past.covariates.items()],
        "error_paths": paths
        and {"series": paths.series, "origin": paths.origin, "errors": paths.errors},
        "domain": model.domain,
        "ledger": _ledger_state(model.ledger),
    }


def _model(plain: State, method: Options) -> FittedModel:
    members = [_vintage(saved, method) for saved in plain.pop("vintages")]
    state = from_plain(plain)
    counted, paths = state["evidence"], state["error_paths"]
    evidence = Evidence(
        counted["scores"],
        counted["last_origin"],
        counted["last_date"],
        counted["served_groups"],
        counted["rhythm"],
    )
    covariates = {name: _history(history) for name, history in state["covariate_history"]}
    schema = _schema(state, method)
    engine = Vintages(members[-1].engine.scorer, members, evidence.last_date)
    return FittedModel(
        method,
        schema,
        engine,
        evidence,
        Past(_history(state["history"]), _history(state["error_history"]), covariates),
        _ledger(state["ledger"], method, schema, engine),
        paths and ErrorPaths(paths["series"], paths["origin"], paths["errors"]),
        state["domain"],
    )


def _vintage_state(vintage: Vintage, method: Options) -> State:
    pooling, engine = vintage.pooling, vintage.engine
    return {
        "date": vintage.date,
        "rarest_rate": vintage.rarest_rate,
        "pooling": {
            "scope": pooling.scope,
            "lag": pooling.lag,
            "profile": pooling.profile,
            "sized_by": pooling.sized_by,
            "fewest_own": pooling.fewest_own,
            "scale_noise": pooling.noise,
        },
        "engine": engine,
        # A user's `fit_engine` may have given one of our engines another scorer.
        "engine_scorer": None if engine.scorer is method.scorer else engine.scorer,
    }


def _vintage(plain: State, method: Options) -> Vintage:
    saved = from_plain(plain["pooling"])
    pooling = Pooling(
        scope=saved["scope"],
        grouped=method.by is not None,
        unit_free=method.scorer.score.unit_free,
        lag=saved["lag"],
        profile=saved["profile"],
        sized_by=saved["sized_by"],
        fewest_own=saved["fewest_own"],
        noise=saved["scale_noise"],
    )
    scorer = from_plain(plain["engine_scorer"]) or method.scorer
    engine = from_plain(plain["engine"], LoadContext(method, scorer, pooling.tiers))
    return Vintage(plain["date"], plain["rarest_rate"], pooling, engine)


def _columns_state(schema: Schema) -> State:
    return {
        "id": schema.names.id,
        "time": schema.names.time,
        "target": schema.names.target,
        "cutoff": schema.names.cutoff,
        "model": schema.model,
        "numeric": schema.inputs.columns,
        "covariates": schema.inputs.covariates or (),
        "band": schema.band,
        "quantiles": [list(pair) for pair in schema.quantile_cols.items()],
        "labels": [list(pair) for pair in schema.covariate_labels.items()],
        "groups": schema.groups,
        "most_groups": schema.most_groups,
        "library": schema.backend,
        "hierarchy": schema.hierarchy,
    }


def _schema(state: State, method: Options) -> Schema:
    columns, series = state["columns"], state["series"]
    inputs = replace(
        method.inputs,
        columns=columns["numeric"],
        optional_columns=(),
        covariates=columns["covariates"],
    )
    return Schema(
        names=Names(columns["id"], columns["time"], columns["target"], columns["cutoff"]),
        grid=state["grid"] and _grid(state["grid"]),
        ids=series["ids"],
        phases=series["phases"],
        model=columns["model"],
        backend=columns["library"],
        inputs=inputs,
        band=columns["band"],
        quantile_cols=dict(columns["quantiles"]),
        named_covariates=method.inputs.covariates or (),
        covariate_labels=dict(columns["labels"]),
        groups=columns["groups"],
        most_groups=columns["most_groups"],
        static_groups=series["groups"],
        hierarchy=columns["hierarchy"],
    )


def _grid_state(grid: Grid) -> State:
    return {
        "unit": grid.unit,
        "step": grid.step,
        "zoned": grid.zoned,
        "shift": grid.shift,
        "month_end": grid.month_end,
        "weekmask": grid.weekmask,
        "holidays": grid.holidays,
        "alias": grid.alias,
        "anchor": grid.anchor,
        "zone": grid.zone,
        "open_slots": grid.closures.week,
        "closed": grid.closures.closed,
        "opened": grid.closures.opened,
    }


def _grid(state: State) -> Grid:
    return Grid(
        unit=state["unit"],
        step=state["step"],
        zoned=state["zoned"],
        shift=state["shift"],
        month_end=state["month_end"],
        weekmask=state["weekmask"],
        holidays=state["holidays"],
        alias=state["alias"],
        anchor=state["anchor"],
        zone=state["zone"],
        closures=Closures(state["open_slots"], state["closed"], state["opened"]),
    )


def _history_state(history: History) -> State:
    return {
        "first": history.first,
        "lengths": history.lengths,
        "values": history.values,
        "born": history.born,
    }


def _history(state: State) -> History:
    return History(state["first"], offsets_of(state["lengths"]), state["values"], state["born"])


def _ledger_state(ledger: Ledger) -> State:
    journal = ledger.journal
    return {
        "horizon": ledger.horizon,
        "tally": ledger.tally,
        "learned_until": ledger.learned_until,
        "observed_until": ledger.observed_until,
        "now": ledger.now,
        "expired": ledger.expired,
        "batches": [_batch_state(batch) for batch in ledger.batches],
        "lessons": journal.lessons,
        "checkpoints": [
            {"lesson": kept.lesson, "date": kept.date, "engine": kept.state}
            for kept in journal.checkpoints
        ],
        "retired": [_batch_state(batch) for batch in journal.retired],
    }


def _ledger(state: State, method: Options, schema: Schema, engine: Engine) -> Ledger:
    def batch(saved: State) -> Batch:
        lesson = saved["lesson"]
        if lesson is None and engine.ADAPTS:
            lesson = np.zeros((len(saved["actual"]), state["tally"].shape[1]), np.int32)
        issued = Issued(saved["forecasts"], saved["bounds"], saved["notes"])
        return Batch(issued, saved["actual"], saved["written"], lesson)

    checkpoints = [Checkpoint(c["lesson"], c["date"], c["engine"]) for c in state["checkpoints"]]
    return Ledger(
        scorer=method.scorer,
        horizon=state["horizon"],
        expiry=method._expiry(schema),
        tally=state["tally"],
        learned_until=state["learned_until"],
        observed_until=state["observed_until"],
        batches=[batch(saved) for saved in state["batches"]],
        now=state["now"],
        expired=state["expired"],
        journal=Journal(
            state["lessons"], checkpoints, [batch(saved) for saved in state["retired"]]
        ),
    )


def _batch_state(batch: Batch) -> State:
    return {
        "forecasts": batch.issued.forecasts,
        "bounds": batch.issued.bounds,
        "notes": batch.issued.notes,
        "actual": batch.actual,
        "written": batch.written,
        "lesson": batch.lesson,
    }
