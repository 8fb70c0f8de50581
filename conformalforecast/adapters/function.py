"""Plain functions as a forecaster."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.adapters.batch import Batch
from conformalforecast.core.arrays import Array
from conformalforecast.core.checks import check_between
from conformalforecast.core.errors import InvalidInput
from conformalforecast.frames.naming import rounded


class CallableAdapter(ForecasterAdapter):
    """A forecaster made of one or two functions.

    In a backtest of a ragged panel, each call of `predict_fn` gets histories that are equally long.
    A `batch_fn` gets ragged ones together, and covariates.

    Args:
        predict_fn: Maps a (series, time) history to (series, step) forecasts.
        quantile_fn: Maps a history and a list of probabilities to (series, quantile, step).
        batch_fn: In place of those two, a function like `ForecasterAdapter.predict_batch`.
        available_quantiles: The only quantiles that the model serves. By default any. Pass `()` for
            a `batch_fn` that has none.
        independent_rows: True if no row of a call affects the forecast of another, so that a call
            may mix windows.
        **options: `horizon`, `train_df`, `freq`, covariates and names, as for `ForecasterAdapter`.

    Attributes:
        predict_fn: The function that `predict` calls, or None.
        quantile_fn: The function that `predict_quantiles` calls, or None.
        batch_fn: The function that `predict_batch` calls, or None.

    Raises:
        InvalidInput: A function is not callable, there is not exactly one of `predict_fn` and
            `batch_fn`, or an option is malformed.

    Examples:
        >>> forecaster = CallableAdapter(
        ...     lambda y: y.mean(axis=1, keepdims=True),
        ...     quantile_fn=lambda y, quantiles: np.quantile(y, quantiles, axis=1).T[:, :, None],
        ...     horizon=1,
        ... )
        >>> history = np.arange(11.0)[None]
        >>> forecaster.predict(history).tolist()
        [[5.0]]
        >>> forecaster.predict_quantiles(history, [0.1, 0.9]).tolist()
        [[[1.0], [9.0]]]
    """

    _QUANTILE_ADVICE = "Give it a quantile_fn or a batch_fn with quantiles"

    def __init__(
        self,
        predict_fn: Callable[[Array], Array] | None = None,
        *,
        quantile_fn: Callable[[Array, Sequence[float]], Array] | None = None,
        batch_fn: Callable[[Batch, Sequence[float]], tuple[Array, Array | None]] | None = None,
        available_quantiles: Sequence[float] | None = None,
        independent_rows: bool = False,
        **options: Any,
    ) -> None:
        functions = {"predict_fn": predict_fn, "quantile_fn": quantile_fn, "batch_fn": batch_fn}
        given = {name: each for name, each in functions.items() if each is not None}
        for name, function in given.items():
            if not callable(function):
                raise InvalidInput(f"{name} must be a function; got {function!r}.")
        if list(given) not in (["predict_fn"], ["predict_fn", "quantile_fn"], ["batch_fn"]):
            raise InvalidInput(
                "Pass predict_fn, with or without quantile_fn, or else batch_fn alone; got "
                f"{list(given)}."
            )
        self.predict_fn, self.quantile_fn, self.batch_fn = predict_fn, quantile_fn, batch_fn
        self.independent_rows = independent_rows
        self._available = _read_available(available_quantiles)
        super().__init__(**options)

    @property
    def available_quantiles(self) -> Sequence[float] | None:
        return self._available

    def predict(self, history: Array) -> Array:
        if self.predict_fn is None:
            return super().predict(history)
        return self.predict_fn(np.array(history))

    def predict_quantiles(self, history: Array, quantiles: Sequence[float]) -> Array:
        if self.quantile_fn is None:
            return super().predict_quantiles(history, quantiles)
        return self.quantile_fn(np.array(history), quantiles)

    def predict_batch(
        self, batch: Batch, quantiles: Sequence[float] = ()
    ) -> tuple[Array, Array | None]:
        if self.batch_fn is None:
            return super().predict_batch(batch, quantiles)
        return self.batch_fn(batch, list(self._read_quantiles(quantiles)))

    def _writes(self, method: str) -> bool:
        functions = {
            "predict": self.predict_fn,
            "predict_quantiles": self.quantile_fn,
            "predict_batch": self.batch_fn,
        }
        return functions[method] is not None


def _read_available(quantiles: Sequence[float] | None) -> list[float] | None:
    if quantiles is None:
        return None
    if np.ndim(quantiles) != 1:
        raise InvalidInput(f"available_quantiles must be a list; got {quantiles!r}.")
    return sorted(rounded(check_between(q, "A quantile", 0, 1)) for q in quantiles)
