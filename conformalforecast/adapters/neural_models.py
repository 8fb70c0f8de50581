"""Private, silent copies of neuralforecast's models, and what their losses serve."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from conformalforecast.adapters import neural_search as search
from conformalforecast.adapters.isolation import isolated
from conformalforecast.core.errors import UnsupportedCapability
from conformalforecast.frames.naming import Names

SILENT = dict.fromkeys(
    ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
)
_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


@contextmanager
def silenced() -> Iterator[None]:
    """No logs or warnings, and no trace of the seeding that every fit and forecast does."""
    import torch

    disabled = logging.root.manager.disable
    variables = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        # Setting the loggers' levels would not last: Optuna sets its own on first use.
        logging.disable(max(disabled, logging.WARNING))
        with isolated(quiet=True), torch.random.fork_rng(list(devices)):
            yield
    finally:
        logging.disable(disabled)
        for name in _SEED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(variables)


def by_name(models: Sequence[Any]) -> dict[str, int]:
    """Each model's position, under the name that `predict` gives it: NHITS, NHITS1 and so on."""
    aliases = list(map(repr, models))
    return {f"{alias}{aliases[:i].count(alias) or ''}": i for i, alias in enumerate(aliases)}


def is_auto(model: Any) -> bool:
    return hasattr(model, "cls_model")


def chosen(model: Any) -> Any:
    """The model itself, or the one that its search has settled on."""
    return model.model if is_auto(model) and hasattr(model, "model") else model


def require_servable(model: Any, name: str) -> None:
    from neuralforecast.auto import AutoHINT
    from neuralforecast.common._base_model import BaseModel
    from neuralforecast.models import HINT

    if isinstance(model, (HINT, AutoHINT)):
        reason = (
            "HINT reconciles a whole hierarchy from unseeded draws, so not even its own forecasts "
            "repeat. Give its cross-validation frame to `calibrate_frame`"
        )
    elif not (is_auto(model) or isinstance(model, BaseModel)):
        reason = "it is not one of neuralforecast's networks. Wrap it in a ForecasterAdapter"
    elif is_auto(model) and not search.can_repeat(model):
        reason = (
            "its search relies on stored trials or on your callbacks, which a backtest leaves "
            "alone. Set num_samples above 0"
        )
    else:
        return
    raise UnsupportedCapability(
        f"{name} cannot be served: {reason}, or pick other models with model_name."
    )


def _values(model: Any, name: str) -> list[Any]:
    """The values in a hyperparameter, or in all its choices for a search that has not run."""
    from neuralforecast.common._base_auto import MockTrial

    def flatten(value: Any) -> list[Any]:
        value = getattr(value, "categories", value)
        if isinstance(value, (list, tuple)):
            return [leaf for item in value for leaf in flatten(item)]
        return [] if value is None else [value]

    if not is_auto(model):
        return flatten(getattr(model, name))
    config = model.config if isinstance(model.config, dict) else model.config(MockTrial())
    return flatten(config.get(name))


def input_size(model: Any) -> int:
    return max([1, *(size for size in _values(model, "input_size") if isinstance(size, int))])


def columns(members: Sequence[Any], *kinds: str) -> list[str]:
    """The "futr", "hist" or "stat" covariates that any of these models may read."""
    return sorted({c for m in members for kind in kinds for c in _values(m, f"{kind}_exog_list")})


def quantiles_of(loss: Any) -> list[float] | None:
    """The quantiles that a loss outputs, in its order, or None if it serves any."""
    if loss.is_distribution_output:
        return None
    # They are stored as float32.
    return [round(q, 6) for q in loss.quantiles.tolist()] if hasattr(loss, "quantiles") else []


def empty_copy(nf: Any, names: Names, readers: Sequence[Any]) -> Any:
    """A `NeuralForecast` with no models or data, which prepares frames for these models as `nf` does."""
    shell = copy.copy(nf)
    vars(shell).update(id_col=names.id, time_col=names.time, target_col=names.target)
    vars(shell).update(models=[], models_init=[], dataset=None, ds=None, _fitted=True)
    vars(shell).update(scalers_={}, static_scalers_={}, prediction_intervals=None)
    # A column that one model declares categorical is encoded for all models of the object.
    read = columns(readers, "futr", "hist", "stat")
    categorical = {name: size for name, size in nf._get_categorical_exog().items() if name in read}
    shell._get_categorical_exog = categorical.copy
    return shell


def holding(source: Any, model: Any) -> Any:
    nf = copy.copy(source)
    nf.models = [model]
    return nf


def private_copy(model: Any) -> Any:
    """A silent copy with the same weights."""
    import torch
    from optuna import Study
    from pytorch_lightning import Trainer

    class Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        """deepcopy refuses the tensors that some losses and models keep from training."""

        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
                return args[0].detach().clone()
            return func(*args, **(kwargs or {}))

    # A cached trainer holds the last dataset, a logger may hold open files, and a study its storage.
    skipped = [held for held in vars(model).values() if isinstance(held, (Trainer, Study))]
    if not is_auto(model):
        skipped.append(model.trainer_kwargs.get("logger"))
    memo = {id(held): None for held in skipped if not isinstance(held, bool)}
    with Detaching():
        return _silence(copy.deepcopy(model, memo))


def _silence(model: Any) -> Any:
    if not is_auto(model):
        vars(model).pop("_pred_trainer", None)
        model.trainer_kwargs = _silent_options(model.trainer_kwargs)
        return model
    search.detach(model)
    if isinstance(config := model.config, dict):
        model.config = _silent_options(config)
    else:
        model.config = lambda trial: _silent_options(config(trial))
    return model


def _silent_options(options: dict[str, Any]) -> dict[str, Any]:
    from pytorch_lightning import callbacks as lightning

    reporters = (
        lightning.BasePredictionWriter,
        lightning.Checkpoint,
        lightning.DeviceStatsMonitor,
        lightning.LearningRateMonitor,
        lightning.ModelSummary,
        lightning.ProgressBar,
    )
    silent: dict[str, Any] = {**options, **SILENT, "profiler": None}
    callbacks = options.get("callbacks")
    if isinstance(callbacks, lightning.Callback):
        callbacks = [callbacks]
    if isinstance(callbacks, (list, tuple)):
        silent["callbacks"] = [c for c in callbacks if not isinstance(c, reporters)]
    return silent
