"""Private, silent copies of neuralforecast's models, and what their losses serve."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from conformalforecast.adapters.isolation import isolated

_SILENT = dict.fromkeys(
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
    return getattr(model, "model", model) if is_auto(model) else model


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


def private_copy(model: Any) -> Any:
    """A silent copy with the same weights."""
    import torch

    class Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        """deepcopy refuses the tensors that some losses and models keep from training."""

        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
                return args[0].detach().clone()
            return func(*args, **(kwargs or {}))

    # A cached trainer holds the last dataset, and a logger may hold open files.
    skipped = (
        getattr(model, "_pred_trainer", None),
        getattr(model, "trainer_kwargs", {}).get("logger"),
    )
    memo = {id(held): None for held in skipped if not isinstance(held, bool)}
    with Detaching():
        return _silence(copy.deepcopy(model, memo))


def untrained(model: Any) -> Any:
    """A silent copy with the weights that its seed starts from.

    Even `models_init` may be trained: it is after `NeuralForecast.load`.
    """
    fresh = private_copy(model)
    if is_auto(model):
        return fresh
    try:
        rebuilt = type(model)(**model.hparams_initial)
    except TypeError:
        # A subclass with arguments of its own cannot have been loaded either.
        return fresh
    # Only weights and losses are taken over, since a rebuilt DeepAR reads a longer history.
    fresh.loss, fresh.valid_loss = rebuilt.loss, rebuilt.valid_loss
    fresh.load_state_dict(rebuilt.state_dict())
    return fresh.train()


def _silence(model: Any) -> Any:
    if not is_auto(model):
        vars(model).pop("_pred_trainer", None)
        model.trainer_kwargs = _silent_options(model.trainer_kwargs)
    elif isinstance(config := model.config, dict):
        model.config, model.verbose = _silent_options(config), False
    else:
        model.config, model.verbose = lambda trial: _silent_options(config(trial)), False
    return model


def _silent_options(options: dict[str, Any]) -> dict[str, Any]:
    from pytorch_lightning import callbacks as lightning

    reporters = (
        lightning.Checkpoint,
        lightning.DeviceStatsMonitor,
        lightning.LearningRateMonitor,
        lightning.ModelSummary,
        lightning.ProgressBar,
    )
    silent: dict[str, Any] = {**options, **_SILENT}
    if isinstance(options.get("callbacks"), list):
        silent["callbacks"] = [c for c in options["callbacks"] if not isinstance(c, reporters)]
    return silent
