"""Finding out whether a network's forecast for one row of a batch depends on the other rows.

TimesNet picks its periods from the whole batch, and a subclass may do anything of the kind. Two
batches often lead to the same choice, so agreeing on the data at hand proves little.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from typing import Any

# Each trial keeps two real rows, and outnumbers them with rows of its own on either side.
_KEPT, _TRIAL_ROWS = slice(7, 9), 16
_LOUD = 1e3
# What a subclass may override with no say in how a batch is forecast, apart from `forward`.
_HARMLESS = (
    "__init__",
    "__repr__",
    "fit",
    "configure_optimizers",
    "training_step",
    "validation_step",
)


class MixingProbe:
    """Tries other company on the first rows that a network forecasts. Give it a spare copy."""

    def __init__(self, network: Any) -> None:
        self.rows_are_independent = False
        """True once a forecast has shown it. A network that draws random numbers fails too."""
        if not _has_own_prediction_steps(network):
            self._hook = network.register_forward_pre_hook(self._try)

    def _try(self, network: Any, arguments: tuple[Any, ...]) -> None:
        import torch

        self._hook.remove()
        try:
            # A recurrent network keeps its state in an attribute, so each trial gets a twin.
            usual, *others = (copy.copy(network)(batch)[_KEPT] for batch in _trials(*arguments))
            tolerance = 1e-6 * usual.abs().max().item()
            self.rows_are_independent = all(
                torch.allclose(other, usual, rtol=0, atol=tolerance) for other in others
            )
        except Exception:
            # A network that rejects the trials has shown nothing.
            self.rows_are_independent = False


def _has_own_prediction_steps(network: Any) -> bool:
    """Whether a subclass handles batches outside `forward`, where the trials do not reach."""
    from neuralforecast.common._base_model import BaseModel

    return any(
        getattr(type(network), name) is not method
        for name, method in vars(BaseModel).items()
        if inspect.isfunction(method) and name not in _HARMLESS
    )


def _trials(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Batches of one size that share two rows, in very different company."""
    import torch

    def wave(rows: Any, cycles: float) -> Any:
        values = _LOUD * torch.cos(torch.linspace(0, 2 * torch.pi * cycles, rows.shape[1]))
        return values.to(rows).reshape(-1, *[1] * (rows.ndim - 2))

    companies = (
        lambda rows: rows,
        # NaN spreads through any sum across rows, however little it weighs.
        lambda rows: torch.nan,
        # The others sway a choice, such as that of the strongest period or the largest value.
        lambda rows: wave(rows, 1),
        lambda rows: wave(rows, (rows.shape[1] - 1) / 2),
        lambda rows: _LOUD * torch.randn_like(rows),
        lambda rows: 0,
    )
    for company in companies:
        trial = dict(batch)
        for name, values in batch.items():
            if values is not None:
                real = values[torch.arange(_TRIAL_ROWS) % len(values)]
                trial[name] = torch.empty_like(real)
                trial[name][:] = company(real)
                trial[name][_KEPT] = real[_KEPT]
        yield trial
