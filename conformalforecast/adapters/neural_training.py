"""Training copies of a network as the user trained it, and telling what the user's has seen."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

from conformalforecast.adapters import neural_models as models
from conformalforecast.adapters import neural_search as search
from conformalforecast.core.checks import check_count
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability

_USABLE = ("val_size", "use_init_models", "verbose")
_UNUSABLE = {
    "df": "Pass it to the adapter as train_df",
    "val_df": "It may hold a window's future. Give its number of rows a series as val_size",
    "distributed_config": "Copies are trained on this machine",
    "prediction_intervals": "Our intervals take the place of the library's, so leave it out",
    **dict.fromkeys(
        ("static_df", "id_col", "time_col", "target_col"), "It is an argument of the adapter"
    ),
}


def read_fit_kwargs(given: Mapping[str, Any] | None, horizon: int) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInput(f"fit_kwargs must be a dict such as {{'val_size': 28}}; got {given!r}.")
    for name in given:
        if name not in _USABLE:
            advice = _UNUSABLE.get(name, f"It takes {list(_USABLE)}")
            raise InvalidInput(f"fit_kwargs cannot take {name!r}. {advice}.")
    options = dict(given)
    if not options.pop("use_init_models", True):
        raise InvalidInput(
            "fit_kwargs cannot take use_init_models=False: trained weights may have seen the "
            "windows, so a backtest starts from fresh ones. Leave it out."
        )
    if "val_size" in options:
        size = options["val_size"] = check_count(options["val_size"], "val_size", least=0)
        if 0 < size < horizon:
            raise InvalidInput(f"val_size must be 0, or at least h={horizon}; got {size}.")
    return options


@dataclass(frozen=True)
class Recipe:
    """A network or a search, and the rows at the end of each series that it validates on."""

    model: Any
    val_size: int

    def train(self, shell: Any, **arguments: Any) -> Any:
        """A copy of an empty `NeuralForecast`, fitted with a copy of the model."""
        model = models.private_copy(self.model)
        is_auto = models.is_auto(model)
        nf = models.holding(shell, model if is_auto else _AnyLength(model))
        with search.scratch_folder(model) if is_auto else nullcontext():
            nf.fit(**arguments | {"val_size": self.val_size})
        nf.models = [models.chosen(nf.models[0])]
        # Backtests keep their fits, and forecasts bring their own data.
        nf.dataset = nf.ds = None
        return nf


class _AnyLength:
    """A network whose `input_size` is hidden from `NeuralForecast.fit`.

    That refuses all series if one is shorter, though networks pad it, as in `cross_validation`.
    Cut off before the windows, a series may well be that short.
    """

    input_size = None

    def __init__(self, network: Any) -> None:
        self._network = network

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)


def validation_size(model: Any, given: int | None) -> int:
    """As given, or as in the user's fit, or else one horizon where a model cannot do without."""
    if given == 0 and model.early_stop_patience_steps > 0:
        raise InvalidInput(f"{model!r} stops early, so val_size must be at least h={model.h}.")
    size = _remembered_size(model) if given is None else given
    return size or (model.h if _validates(model) else 0)


def _validates(model: Any) -> bool:
    return models.is_auto(model) or model.early_stop_patience_steps > 0


def _remembered_size(model: Any) -> int:
    network = models.chosen(model)
    return 0 if models.is_auto(network) else int(network.val_size or 0)


def caveats(fitted: Any, fit_kwargs: Mapping[str, Any]) -> Iterator[str]:
    """What a backtest cannot repeat, as the library has not kept it."""
    from neuralforecast import auto

    if _validates(fitted) and not _remembered_size(fitted) and "val_size" not in fit_kwargs:
        yield (
            f"does not remember the val_size of its fit, so backtests validate on h={fitted.h} "
            "rows. Confirm or change that with fit_kwargs={'val_size': ...}."
        )
    # All that `NeuralForecast.load` leaves of a search is its name.
    if not models.is_auto(fitted) and repr(fitted) in auto.__all__:
        yield (
            "was loaded without its search. Backtests train fresh weights, but keep its "
            "hyperparameters. If those were tuned on the windows, the intervals may be too narrow: "
            "calibrate on later data, or pass the Auto model itself."
        )


def as_built(nf: Any, position: int) -> Any:
    """A model as it was given to `NeuralForecast`, unless another was put in its place by hand."""
    model = nf.models[position]
    for initial in nf.models_init[position : position + 1]:
        if type(initial) is type(model) and _settings(initial) == _settings(model):
            return initial
    return model


def _settings(model: Any) -> dict[str, Any]:
    """The hyperparameters, as far as they are equal in a trained copy."""

    def plain(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(plain, value))
        return value if isinstance(value, (int, float, str)) else type(value)

    # Lightning adds to the list of callbacks.
    return {name: plain(value) for name, value in model.hparams.items() if name != "callbacks"}


def untrained(model: Any) -> Any:
    """A silent copy with the weights that its seed starts from.

    Even `models_init` may be trained: it is after `NeuralForecast.load`, or with a pretrained model.
    """
    fresh = models.private_copy(model)
    if models.is_auto(model):
        return fresh
    try:
        # TimeLLM prints as it loads its language model.
        with redirect_stdout(io.StringIO()):
            rebuilt = type(model)(**model.hparams_initial)
        # Only weights and losses are taken over, since a rebuilt DeepAR reads a longer history.
        fresh.loss, fresh.valid_loss = rebuilt.loss, rebuilt.valid_loss
        fresh.load_state_dict(rebuilt.state_dict())
    except Exception as error:
        if not model.train_trajectories:
            return models.private_copy(model)
        raise UnsupportedCapability(
            f"{model!r} is trained, and its class cannot be built again from its hyperparameters "
            f"({error!r}), so a backtest has no fresh weights. Give NeuralForecast a new instance."
        ) from error
    # Layers that were frozen for fine-tuning would stay random.
    for name, weight in rebuilt.named_parameters():
        fresh.get_parameter(name).requires_grad_(weight.requires_grad)
    # TimeLLM trains with the dropout of its language model switched off.
    for name, module in rebuilt.named_modules():
        fresh.get_submodule(name).training = module.training
    return fresh


def after_search(recipe: Recipe, fitted: Any) -> Recipe:
    """What later fits follow: the network that a search has chosen, or else the same recipe."""
    if not models.is_auto(recipe.model):
        return recipe
    (best,) = fitted.models
    try:
        return Recipe(untrained(best), best.val_size)
    except UnsupportedCapability:
        # Only another search can build this class.
        return recipe


def has_same_weights(one: Any, other: Any) -> bool:
    ours, theirs = one.state_dict(), other.state_dict()
    return ours.keys() == theirs.keys() and all(
        weight.cpu().equal(theirs[name].cpu()) for name, weight in ours.items()
    )


def saw_only_stored_data(nf: Any, model: Any, fresh: Any) -> bool:
    """Whether a fitted model provably knows nothing but the data that `nf.last_dates` describes.

    An object keeps only the data of its last fit, while weights carry over from any earlier one. But
    a network logs the loss of each training step. The log must hold a single run, and the `fresh`
    weights must repeat its first loss on the stored data.
    """
    from neuralforecast.tsdataset import TimeSeriesDataset

    dataset = getattr(nf, "dataset", None)
    # With a `val_df` the dataset has more rows, and `last_dates` are those of that frame alone.
    if not isinstance(dataset, TimeSeriesDataset) or len(nf.ds) != len(dataset.temporal):
        return False
    if models.is_auto(model) and search.has_stored_trials(model):
        return False
    network = models.chosen(model)
    log = network.train_trajectories
    if not log or [step for step, _ in log] != list(range(len(log))):
        return False
    try:
        start = untrained(network) if models.is_auto(model) else models.private_copy(fresh)
        start.val_size, start.test_size = network.val_size, network.test_size
        return math.isclose(_first_loss(start, dataset), log[0][1], rel_tol=1e-6)
    except Exception:
        # Then the model was not trained on this data, or not in a way that we can repeat.
        return False


def _first_loss(network: Any, dataset: Any) -> float:
    """The loss of one training step. `fit` would also validate, and call the user's callbacks."""
    from neuralforecast.tsdataset import TimeSeriesDataModule
    from pytorch_lightning import Trainer

    data = TimeSeriesDataModule(
        dataset,
        batch_size=network.batch_size,
        drop_last=network.drop_last_loader,
        **(network.dataloader_kwargs or {}),
    )
    hardware = {
        k: v for k, v in network.trainer_kwargs.items() if k in ("accelerator", "precision")
    }
    trainer = Trainer(max_steps=1, limit_val_batches=0, devices=1, **hardware, **models.SILENT)
    trainer.fit(network, datamodule=data)
    return float(network.train_trajectories[-1][1])
