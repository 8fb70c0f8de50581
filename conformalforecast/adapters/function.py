"""Plain functions as a forecaster."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformalforecast.adapters.base import ForecasterAdapter
from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput


class CallableAdapter(ForecasterAdapter):
    """A forecaster made of one or two functions.

    In a backtest of a ragged panel, each call gets the series whose histories are equally long.

    Args:
        predict_fn: Maps a (series, time) history to (series, step) forecasts.
        quantile_fn: Maps a history and a list of probabilities to (series, quantile, step).
        **options: `horizon`, `train_df`, `freq` and names, as for `ForecasterAdapter`.

    Attributes:
        predict_fn: The function that `predict` calls.
        quantile_fn: The function that `predict_quantiles` calls, or None.

    Raises:
        InvalidInput: A function is not callable, or an option is malformed.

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

    _QUANTILE_ADVICE = "Give it a quantile_fn"

    def __init__(
        self,
        predict_fn: Callable[[Array], Array],
        *,
        quantile_fn: Callable[[Array, Sequence[float]], Array] | None = None,
        **options: Any,
    ) -> None:
        if not callable(predict_fn):
            raise InvalidInput(f"predict_fn must be a function; got {predict_fn!r}.")
        if not (quantile_fn is None or callable(quantile_fn)):
            raise InvalidInput(f"quantile_fn must be a function or None; got {quantile_fn!r}.")
        super().__init__(**options)
        self.predict_fn, self.quantile_fn = predict_fn, quantile_fn

    def predict(self, history: Array) -> Array:
        return self.predict_fn(np.array(history))

    def predict_quantiles(self, history: Array, quantiles: Sequence[float]) -> Array:
        if self.quantile_fn is None:
            raise self._no_quantiles()
        return self.quantile_fn(np.array(history), quantiles)

    def _has_quantiles(self) -> bool:
        return self.quantile_fn is not None
