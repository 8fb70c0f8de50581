"""Split conformal prediction."""

from dataclasses import dataclass

from conformalforecast.calibration.method import Method


@dataclass(frozen=True, kw_only=True)
class SplitConformal(Method):
    """The forecast plus or minus an order statistic of past errors.

    For each series and step, the threshold is the k-th smallest of n scores, where
    k = ceil((n + 1)(1 - alpha)). With `symmetric=False`, each tail of the signed error has its own.
    If the new score is exchangeable with the n, coverage is at least 1 - alpha (Lei et al., 2018).

    Examples:
        >>> import numpy as np
        >>> truths = np.arange(1.0, 20.0).reshape(1, 19, 1)
        >>> fitted = SplitConformal(level=90).fit(np.zeros_like(truths), truths)
        >>> fitted.interval([[[100.0]]]).ravel().tolist()
        [82.0, 118.0]
    """
