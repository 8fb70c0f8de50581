"""Loading a Chronos pipeline, telling whether it was fine-tuned, and calling it without a trace."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from conformalforecast.adapters.isolation import isolated
from conformalforecast.core.errors import InvalidInput, UnsupportedCapability


def read_pipeline(given: Any) -> Any:
    """A Chronos-2 or Chronos-Bolt pipeline: the given one, or that of a model id or folder."""
    if find_spec("chronos") is None:
        raise ImportError(
            "ChronosAdapter needs the extra `chronos`: pip install chronos-forecasting."
        )
    import torch

    with isolated(quiet=False), torch.random.fork_rng([]):
        from chronos import BaseChronosPipeline, Chronos2Pipeline, ChronosBoltPipeline

        pipeline = _load(os.fspath(given)) if isinstance(given, str | os.PathLike) else given
    if not isinstance(pipeline, BaseChronosPipeline):
        raise InvalidInput(
            "pipeline must be a loaded Chronos pipeline, a model id such as 'amazon/chronos-2', or "
            f"a folder; got a {type(given).__name__}."
        )
    if not isinstance(pipeline, Chronos2Pipeline | ChronosBoltPipeline):
        raise UnsupportedCapability(
            f"ChronosAdapter serves Chronos-2 and Chronos-Bolt, not a {type(pipeline).__name__}. "
            "Load one of those, or write a ForecasterAdapter with `predict_batch`."
        )
    return pipeline


def _load(source: str) -> Any:
    from chronos import BaseChronosPipeline, Chronos2Pipeline

    # A LoRA folder lacks the config from which the base class learns what to load.
    is_lora = Path(source, "adapter_config.json").is_file()
    try:
        return (Chronos2Pipeline if is_lora else BaseChronosPipeline).from_pretrained(source)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"No Chronos model could be loaded from {source!r}. Check the id or folder, and the "
            f"connection. {error}"
        ) from error


def is_bolt(pipeline: Any) -> bool:
    from chronos import ChronosBoltPipeline

    return isinstance(pipeline, ChronosBoltPipeline)


def sign_of_fine_tuning(pipeline: Any) -> str | None:
    """What shows that the weights were trained further, if anything does."""
    model = pipeline.model
    if hasattr(model, "peft_config"):
        return "it has a LoRA adapter"
    if not any(weights.requires_grad for weights in model.parameters()):
        return "its weights are frozen, as they are when a LoRA adapter is loaded"
    # The Trainer turns `use_cache` off. That is saved with the model, but Chronos-2 does not load it.
    configs, saved = [model.config.to_dict()], Path(model.name_or_path, "config.json")
    if model.name_or_path and saved.is_file():
        configs.append(json.loads(saved.read_text("utf-8")))
    if any(config.get("use_cache") is False for config in configs):
        return "its config was changed by a Trainer"
    return None


@contextmanager
def evaluating(pipeline: Any) -> Iterator[None]:
    """Without the dropout that `fit` leaves on. The model's mode and torch's generator are put back."""
    import torch

    training = [module for module in pipeline.model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        # Chronos-2 makes a DataLoader for each call, which draws a seed.
        with torch.random.fork_rng([]):
            yield
    finally:
        for module in training:
            module.training = True
