"""What is known of a statsforecast model before it runs. The sweep checks it against the library."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np

from conformalforecast.core.errors import UnsupportedCapability


def checked_copy(model: Any) -> Any:
    """A copy of a model, unless it cannot be served."""
    if isinstance(model, type):
        raise refusal(model, f"it is a class. Pass {model.__name__}(...)")
    if not (can_fit(model) or hasattr(model, "forecast")):
        raise refusal(model, "it has neither `fit` and `predict` nor `forecast`")
    if _holds_frozen_estimator(model):
        raise refusal(
            model,
            "it holds a frozen estimator, which may have seen the backtest's windows and cannot be "
            "trained without them. Pass the estimator itself, or use `calibrate_frame` on forecasts "
            "of dates that it has not seen",
        )
    try:
        return copy.deepcopy(model)
    except Exception as error:
        raise refusal(
            model, f"it cannot be copied, so fitting would alter it: {error!r}"
        ) from error


def check_can_forecast(model: Any, fallback: Any, has_exogenous: bool) -> None:
    from statsforecast.models import ConstantModel, SklearnModel

    if isinstance(model, ConstantModel) and np.isnan(model.constant):
        raise refusal(model, "it only forecasts NaN. Choose other models with `model_name`")
    if isinstance(_inner(model), SklearnModel) and not has_exogenous and fallback is None:
        raise refusal(model, "it needs exogenous columns, and train_df has none that it can read")


def refusal(model: Any, reason: str) -> UnsupportedCapability:
    return UnsupportedCapability(f"StatsForecastAdapter cannot serve {model!r}: {reason}.")


def untrained(model: Any) -> Any:
    """A copy whose estimators know nothing. The library's `fit` trains them in the user's model."""
    model = copy.copy(model)
    for name, part in _attributes(model).items():
        if _is_estimator(part):
            from sklearn.base import clone

            setattr(model, name, clone(part))
        elif _is_model(part):
            setattr(model, name, untrained(part))
    return model


def copy_to_fit(model: Any) -> Any:
    """`new` is shallow. The library's models allow for that; a custom one may hold an estimator."""
    return copy.deepcopy(model) if _is_custom(model) else model.new()


def can_fit(model: Any) -> bool:
    return hasattr(model, "fit") and hasattr(model, "predict")


def demands_exogenous(model: Any) -> bool:
    """Whether the library refuses to forecast without `X_df`. It hands it to other models too."""
    return bool(getattr(model, "uses_exog", False))


def reads_exogenous(model: Any) -> bool:
    """Whether exogenous columns are known to move the forecast."""
    from statsforecast.models import AutoMFLES

    return any(demands_exogenous(m) or isinstance(m, AutoMFLES) for m in (model, _inner(model)))


def has_intervals(model: Any, horizon: int) -> bool:
    from statsforecast.models import MFLES, AutoMFLES, SklearnModel

    if (conformal := _conformal_intervals(model)) is not None:
        # The errors of one step serve every step.
        return conformal.h in (1, horizon)
    model = _inner(model)
    method = model.predict if can_fit(model) else model.forecast
    if _is_custom(model) and not _takes_level(method):
        return False
    unflagged = isinstance(model, (MFLES, AutoMFLES, SklearnModel))
    return not (unflagged or getattr(model, "only_conformal_intervals", False))


def has_dependable_band(model: Any, horizon: int) -> bool:
    """Whether forecasts come with a band, at no cost in further fits.

    Conformal intervals fail on a short series, and nothing is known of a custom model's.
    """
    is_conformal = _conformal_intervals(model) is not None
    return has_intervals(model, horizon) and not is_conformal and is_standard(model)


def is_standard(model: Any) -> bool:
    """Whether it is the library's own, with normal errors: `forecast` and `forward` forget others."""
    is_normal = getattr(_inner(model), "distribution", "normal") == "normal"
    return is_normal and not _is_custom(model)


def may_forward(model: Any) -> bool:
    """Whether `forward` is worth checking. Two faults need not show on the data of the check."""
    from statsforecast.models import AutoTheta

    if not (can_fit(model) and hasattr(model, "forward")):
        return False
    if isinstance(model, AutoTheta) and model.decomposition_type != "multiplicative":
        # `forward` forgets the option, which only matters once the history shows a season.
        return model.season_length == 1
    # A subclass's `predict` may clip, say, which an inherited `forward` knows nothing of.
    owners = [kind for kind in type(model).__mro__ if {"predict", "forward"} & vars(kind).keys()]
    return not owners or "forward" in vars(owners[0])


def may_skip_fit(model: Any) -> bool:
    """Whether `forecast` is worth checking: `fit` also works out errors that points do not need."""
    from statsforecast.models import HistoricAverage, RandomWalkWithDrift

    if not is_standard(model):
        return False
    is_simple = isinstance(model, (HistoricAverage, RandomWalkWithDrift))
    is_simple = is_simple or getattr(model, "only_conformal_intervals", False)
    return is_simple or _conformal_intervals(model) is not None


def repeated_cycle(model: Any) -> int:
    """The length of the cycle that a naive model repeats, or 0 for any other model."""
    from statsforecast.models import Naive, SeasonalNaive

    return model.season_length if type(model) is SeasonalNaive else int(type(model) is Naive)


def _inner(model: Any) -> Any:
    """The model that reads exogenous columns and makes the intervals: for MSTL, the trend's."""
    return getattr(model, "trend_forecaster", model)


def _conformal_intervals(model: Any) -> Any:
    from statsforecast.models import UCM, AutoTBATS, ConformalSeasonalPool, ConstantModel

    # `StatsForecast.fit` sets the attribute on every model, even on these, which never read it.
    if isinstance(_inner(model), (UCM, AutoTBATS, ConformalSeasonalPool, ConstantModel)):
        return None
    return getattr(_inner(model), "prediction_intervals", None)


def _is_custom(model: Any) -> bool:
    return not all(type(m).__module__.startswith("statsforecast.") for m in (model, _inner(model)))


def _takes_level(method: Any) -> bool:
    parameters = inspect.signature(method).parameters.values()
    return any(each.name == "level" or each.kind is each.VAR_KEYWORD for each in parameters)


def _attributes(model: Any) -> dict[str, Any]:
    return dict(getattr(model, "__dict__", {}))


def _is_estimator(part: Any) -> bool:
    return hasattr(part, "get_params") and hasattr(part, "fit") and not isinstance(part, type)


def _is_model(part: Any) -> bool:
    return hasattr(part, "new") and can_fit(part) and not isinstance(part, type)


def _holds_frozen_estimator(part: Any) -> bool:
    """Whether scikit-learn's `clone` would leave something in a model trained."""
    if not _is_estimator(part):
        held = [
            each for each in _attributes(part).values() if _is_estimator(each) or _is_model(each)
        ]
        return any(map(_holds_frozen_estimator, held))
    from sklearn.base import clone

    estimators = [part, *filter(_is_estimator, part.get_params(deep=True).values())]
    return any(clone(estimator) is estimator for estimator in estimators)
