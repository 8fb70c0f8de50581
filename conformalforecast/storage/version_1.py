"""The upgrade of version-1 files, which release 0.1.0 wrote, as a function of plain data.

Version 1 named every object after a class of that release. The names below are those of the file.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.history import NEVER

Plain = dict[str, Any]

_TAGS = {
    "Method": "method",
    "Score": "distance",
    "SplitConformal": "split",
    "ConformalizedQuantileRegression": "cqr",
    "WeightedSplit": "weighted",
    "AdaptiveConformalInference": "aci",
    "AggregatedAdaptiveConformalInference": "agaci",
    "ConformalPID": "pid",
    "NonexchangeableConformalPrediction": "nexcp",
    "AutoConformal": "auto",
    "SequentialPredictiveConformalInference": "spci",
    "AbsoluteResidual": "absolute",
    "SignedResidual": "signed",
    "QuantileScore": "quantile",
    "Tier": "tier",
}
_KIND = "$kind"
_DEFAULT_EXPIRY = 30
_FEW_GROUPS = 100
_ALWAYS_OPEN = {"zone": "", "open_slots": "1", "closed": (), "opened": ()}


def upgrade(state: Plain, arrays: Mapping[int, Array]) -> Plain:
    """The `state` of a version-1 manifest and the file's arrays, as the state of version 2."""
    saved = _decode(state, dict(arrays))
    layout, pipeline = saved["layout"], saved["pipeline"]
    keys, support, ledger = layout["keys"], pipeline["support"], pipeline["ledger"]
    is_custom = saved["method"][_KIND].startswith("custom:")
    scorer = _scorer(pipeline["engine"]["scorer"]) | {
        "asymmetric": not saved["method"]["symmetric"]
    }
    labels = {name: known["values"] for name, known in layout["categories"].items()}
    groups = labels.get(saved["method"]["by"])
    if not is_custom:
        _check_agreement(saved["method"], pipeline)
    model = {
        "columns": {
            **_fields(keys["names"]),
            "model": layout["model"],
            "numeric": layout["columns"],
            "covariates": layout["covariates"],
            "band": layout["band"],
            "quantiles": [],
            "hierarchy": None,
            "labels": [[name, labels[name]] for name in layout["covariates"] if name in labels],
            "groups": groups,
            "most_groups": 2 * max(0 if groups is None else len(groups), _FEW_GROUPS),
            "library": layout["backend"],
        },
        "grid": keys["grid"] and _fields(keys["grid"]) | _ALWAYS_OPEN,
        "series": {
            "ids": keys["ids"]["values"],
            "phases": keys["phases"],
            "groups": layout["static_groups"],
        },
        "vintages": [
            {
                "date": -NEVER,
                "rarest_rate": 0.0,
                "pooling": _pooling(saved["method"], layout, pipeline),
                "engine": _converted(pipeline["engine"]),
                "engine_scorer": scorer if is_custom else None,
            }
        ],
        "evidence": {
            "scores": support["counts"],
            "last_origin": support["last_origin"],
            "last_date": support["last_date"],
            "served_groups": support["served_groups"],
            "rhythm": {"$tag": "rhythm", "every": 1, "phases": np.empty(0, dtype=np.int64)},
        },
        "history": _history(pipeline["past"]["actuals"]),
        "error_history": _history(pipeline["past"]["errors"]),
        "covariate_history": [],
        "error_paths": _error_paths(pipeline),
        "domain": {
            "$tag": "domain",
            "whole": False,
            "counts": np.empty(0, bool),
            "rising": np.empty(0, bool),
        },
        "ledger": {
            "horizon": ledger["horizon"],
            "tally": pipeline["tally"]["counts"],
            "learned_until": pipeline["learned_until"],
            "observed_until": ledger["observed_until"],
            "now": ledger["now"],
            "expired": ledger["expired"],
            "batches": [_batch(page, layout["columns"]) for page in ledger["pages"]],
            "lessons": 0,
            "checkpoints": [],
            "retired": [],
        },
    }
    return {"method": _method(saved["method"]), "models": [model]}


def _decode(value: Any, arrays: dict[int, Array]) -> Any:
    """In version 1, every JSON object has one key, which says what it stands for."""
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        # Each array has one owner, so a second claim to it is damage.
        return arrays.pop(content)
    if kind == "labels":
        return np.fromiter(_decode(content, arrays), dtype=object)
    if kind == "tuple":
        return tuple(_decode(content, arrays))
    if kind in ("float", "uuid"):
        return float(content) if kind == "float" else uuid.UUID(content)
    items = {key: _decode(item, arrays) for key, item in content.items()}
    return items if kind == "dict" else {_KIND: kind, **items}


def _fields(saved: Plain) -> Plain:
    return {key: value for key, value in saved.items() if key != _KIND}


def _check_agreement(method: Plain, pipeline: Plain) -> None:
    """Version 1 has no checksum, but it holds the options and the horizon twice."""
    engine, ledger = pipeline["engine"], pipeline["ledger"]
    scorer = engine["scorer"]
    alphas = scorer["alphas"].sum(axis=1)
    stated = alphas if method["alpha"] is None else np.array([method["alpha"]])
    if method["level"] is not None:
        stated = 1 - np.unique(np.round(method["level"], 10)) / 100
    steps = 1 if scorer["joint"] else ledger["horizon"]
    agreements = {
        "level": stated.shape == alphas.shape and np.allclose(stated, alphas, rtol=0, atol=2e-9),
        "horizon": steps == pipeline["tally"]["counts"].shape[1],
        "expiry": method["expiry"] == ledger["patience"],
        "kind of band": all(method[name] == scorer[name] for name in ("joint", "cumulative")),
        "rule": repr(engine.get("rule", method)) == repr(method),
    }
    for name, agrees in agreements.items():
        if not agrees:
            raise ValueError(f"its {name} does not match the state that it holds")


def _converted(value: Any) -> Any:
    """Methods, scores and engines, and whatever a user's own engine holds."""
    if isinstance(value, (list, tuple)):
        return type(value)(map(_converted, value))
    if not isinstance(value, dict):
        return value
    kind = value.get(_KIND)
    if kind in _CONVERTERS:
        return _CONVERTERS[kind](value)
    fields = {key: _converted(item) for key, item in _fields(value).items()}
    if kind is None:
        return fields
    # Of a user's class, version 1 recorded nothing but the name.
    return ({"$tag": _TAGS[kind]} if kind in _TAGS else {"$tag": kind, "$code": None}) | fields


def _method(saved: Plain) -> Plain:
    method = _converted(saved)
    # The default was a number then, so it cannot be told from a choice.
    return method | {"expiry": None} if method["expiry"] == _DEFAULT_EXPIRY else method


def _pooling(method: Plain, layout: Plain, pipeline: Plain) -> Plain:
    engine, profile = pipeline["engine"], pipeline["profile"]
    if engine[_KIND] == "LearnedEngine":
        plain = _plain_strategy(engine)
        engine, profile = plain["engine"], plain.get("profile")
    # Arrays whose series all had enough scores were given no pool.
    has_pool = pipeline["lag"] or len(engine.get("tiers", engine.get("stores", ()))) > 1
    born = pipeline["past"]["actuals"]["born"]
    # Histories that `fit` read from its windows begin on date 1, and all others earlier.
    from_arrays = layout["keys"]["grid"] is None and born.min(initial=1) >= 1
    has_no_point = layout["quantiles"] and not layout["learns"]
    return {
        "scope": "series" if method["pooling"] == "auto" and not has_pool else method["pooling"],
        "lag": max(pipeline["lag"], 1),
        "profile": profile and profile["means"],
        "sized_by": "lowest quantile" if from_arrays and has_no_point else "point",
        "fewest_own": (),
        "scale_noise": (),
    }


def _plain_strategy(engine: Plain) -> Plain:
    """Split conformal prediction, or with very few windows the same across steps."""
    return next(strategy for strategy in engine["strategies"] if strategy[_KIND] != "Learned")


def _history(history: Plain) -> Plain:
    return {
        "first": history["first"],
        "lengths": np.diff(history["offsets"]),
        "values": history["values"],
        "born": history["born"],
    }


def _error_paths(pipeline: Plain) -> Plain | None:
    """Where the engine kept no backtest, the paths that the ledger has seen to their end."""
    engine, pages = pipeline["engine"], pipeline["ledger"]["pages"]
    if engine[_KIND] == "LearnedEngine" and _plain_strategy(engine)[_KIND] == "AcrossSteps":
        steps = _plain_strategy(engine)["engine"]["backtest"]
        horizon = pipeline["ledger"]["horizon"]
        errors = (steps["actual"] - steps["point"]).reshape(-1, horizon)
        return {
            "series": steps["series"][::horizon],
            "origin": steps["origin"][::horizon],
            "errors": errors,
        }
    if engine[_KIND] in ("FixedEngine", "LearnedEngine") or not pages:
        return None
    issued = [page["issued"]["forecasts"] for page in pages]
    series, origin, point = (
        np.concatenate([forecasts[name] for forecasts in issued])
        for name in ("series", "origin", "point")
    )
    errors = np.concatenate([page["actual"] for page in pages]) - point
    order = np.lexsort((origin, series))
    rows = order[~np.isnan(errors[order, -1])]
    return {"series": series[rows], "origin": origin[rows], "errors": errors[rows]}


def _batch(page: Plain, columns: tuple[str, ...]) -> Plain:
    issued = page["issued"]
    # The columns behind the score's unit were not kept, but the unit itself was.
    unknown = {name: np.full(page["actual"].shape, np.nan) for name in columns if issued["notes"]}
    return {
        "forecasts": _forecasts(issued["forecasts"] | {"columns": unknown, "constant": None}),
        "bounds": issued["bounds"],
        "notes": issued["notes"],
        "actual": page["actual"],
        "written": page["written"],
        "lesson": None,
    }


def _forecasts(forecasts: Plain) -> Plain:
    columns = [list(pair) for pair in forecasts["columns"].items()]
    return {"$tag": "forecasts", **_fields(forecasts), "columns": columns}


def _scorer(scorer: Plain) -> Plain:
    alphas, tails = scorer["alphas"], scorer["tails"]
    shares = {"upper": 0.0, "lower": 1.0, "both": 0.5, "each": alphas[0, 0] / alphas[0].sum()}
    kept = {name: scorer[name] for name in ("tails", "joint", "cumulative", "limits")}
    score = _converted(scorer["score"])
    return {
        "$tag": "scorer",
        "score": score,
        "miss_rates": alphas,
        "share_below": shares[tails],
        "asymmetric": False,
        **kept,
    }


def _order_statistics(engine: Plain) -> Plain:
    # The backtest has only the lowest level's band, so it cannot always give the thresholds again.
    thresholds = [
        {"tier": number, "keys": table["keys"], "values": table["values"]}
        for number, table in enumerate(engine["tables"])
    ]
    backtest = engine["backtest"] and _forecasts(engine["backtest"])
    return {
        "$tag": "order statistics",
        "backtest": backtest,
        "thresholds": thresholds,
        "pooled": None,
    }


def _weighted_scores(engine: Plain) -> Plain:
    tiers = [
        {
            "keys": table["keys"],
            "counts": np.diff(table["offsets"]),
            "scores": table["scores"],
            "running_weights": table["running_weights"],
        }
        for table in engine["tables"]
    ]
    return {"$tag": "weighted scores", "column": engine["column"], "tiers": tiers}


def _recent_scores(engine: Plain) -> Plain:
    steps = engine["steps"]

    def by_key(slots: Plain, cells: Array) -> Array:
        """Cells lay in order of arrival, among spare ones. Now they follow their keys."""
        return cells.reshape(len(cells) // steps, steps, *cells.shape[1:])[slots["slots"][:-1]]

    tiers = []
    for store in engine["stores"]:
        slots, kept = store["slots"], store["scores"]
        tier = {
            "keys": slots["keys"],
            "capacity": kept["ring"].shape[2],
            "scores": by_key(slots, kept["ring"]),
            "arrivals": by_key(slots, kept["counts"]),
        }
        if kept[_KIND] == "Pool":
            tier |= {
                "stamps": by_key(slots, kept["stamps"]),
                "clocks": by_key(slots, kept["clocks"]),
            }
        tiers.append(tier)
    state = {name: by_key(engine["slots"], values) for name, values in engine["state"].items()}
    return {
        "$tag": "recent scores",
        "tiers": tiers,
        "keys": engine["slots"]["keys"],
        "state": state,
    }


def _learned_bands(engine: Plain) -> Plain:
    return {
        "$tag": "learned bands",
        "strategies": [_strategy(strategy) for strategy in engine["strategies"]],
        "held_out_scores": [list(pair) for pair in engine["losses"].items()],
        "log_stretch": engine["own"],
        "shared_log_stretch": engine["shared"],
    }


def _strategy(strategy: Plain) -> Plain:
    state = _order_statistics(strategy["engine"])
    if strategy[_KIND] != "Learned":
        return state | {"$tag": {"Plain": "plain", "AcrossSteps": "across steps"}[strategy[_KIND]]}
    hints = strategy["hints"]
    sources = {name: hints[name] for name in ("season", "history", "errors", "band")}
    sources["covariates"] = [list(pair) for pair in hints["covariates"].items()]
    network = {key: value for key, value in _fields(strategy["learner"]).items() if key != "season"}
    return state | {
        "$tag": "network",
        "features_version": 1,
        "sources": sources,
        "network": network,
    }


_CONVERTERS = {
    "Forecasts": _forecasts,
    "Scorer": _scorer,
    "FixedEngine": _order_statistics,
    "WeightedEngine": _weighted_scores,
    "RollingEngine": _recent_scores,
    "LearnedEngine": _learned_bands,
}
