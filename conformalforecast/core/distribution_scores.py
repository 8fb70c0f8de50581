"""Scores of whole distributions, given as quantiles or as samples."""

import numpy as np

from conformalforecast.core.arrays import Array


def crps_weights(probabilities: Array) -> Array:
    """What turns the pinball losses at rising probabilities into a CRPS.

    The CRPS is twice the integral of the pinball loss over the probability. Each quantile stands for
    the mean of the gaps to its neighbours, so an even grid gives twice the plain mean.
    """
    gaps = np.gradient(probabilities) if len(probabilities) > 1 else np.ones(1)
    return 2 * gaps / gaps.sum()


def sample_crps(y: Array, ordered: Array) -> Array:
    """E|X - y| - E|X - X'| / 2, for (row, sample) values that are sorted in each row."""
    count = ordered.shape[1]
    errors = ordered - y[:, None]
    # In the sum over pairs, a value is added for each below it and subtracted for each above.
    half_spread = errors @ (2 * np.arange(count) + 1.0 - count) / count**2
    return np.abs(errors, out=errors).mean(axis=1) - half_spread


def sample_pit(y: Array, samples: Array) -> tuple[Array, Array]:
    """The interval of probabilities that each actual takes up among its (row, sample) values.

    The actual counts as one more sample, which makes the PIT uniform however few they are.
    """
    places = samples.shape[1] + 1
    below, up_to = (samples < y[:, None]).sum(axis=1), (samples <= y[:, None]).sum(axis=1)
    return below / places, (up_to + 1) / places


def pit_cdf(low: Array, high: Array, edges: Array) -> Array:
    """The share of the PIT below each edge, with each actual spread evenly from `low` to `high`."""
    width = high - low
    return np.array([((edge - low) / width).clip(0, 1).mean() for edge in edges])


def quantile_pit_cdf(y: Array, quantiles: list[Array], edges: Array) -> Array:
    """The share of the PIT below each of the `edges`: 0, the quantiles' probabilities, and 1.

    An actual that equals some quantiles takes up their probabilities, and an unknown part of the gap
    on either side. Any fixed guess at those parts puts bumps in the histogram of true forecasts of
    counts. So both extremes are worked out, and between them the forecast is taken at its word.
    """
    below, up_to = np.zeros((2, len(y)), dtype=np.int64)
    for quantile in quantiles:
        below += quantile < y
        up_to += quantile <= y
    is_tied = up_to > below
    least = pit_cdf(edges[below + is_tied], edges[up_to + 1], edges)
    most = pit_cdf(edges[below], edges[up_to + 1 - is_tied], edges)
    return edges.clip(least, most)
