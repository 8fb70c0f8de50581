"""The errors and warnings that the library raises."""


class ConformalForecastError(Exception):
    """Base class of every error that bad input causes.

    Examples:
        >>> from conformalforecast import SplitConformal
        >>> try:
        ...     SplitConformal().fit([[[0.0]]], [[[1.0]]])
        ... except ConformalForecastError as error:
        ...     print(type(error).__name__)
        InsufficientCalibrationSamples
    """


class InvalidInput(ConformalForecastError, ValueError):
    """Data or an option is malformed or ambiguous. It is also a `ValueError`.

    Examples:
        >>> from conformalforecast.adapters import CallableAdapter
        >>> try:
        ...     CallableAdapter("mean", horizon=1)
        ... except InvalidInput as error:
        ...     print(error)
        predict_fn must be a function; got 'mean'.
    """


class InsufficientCalibrationSamples(InvalidInput):
    """There are too few scores for a finite bound at the level.

    Examples:
        >>> import numpy as np
        >>> from conformalforecast import SplitConformal
        >>> for windows in (8, 9):
        ...     try:
        ...         _ = SplitConformal(level=90).fit(np.zeros((1, windows, 1)), np.ones((1, windows, 1)))
        ...     except InsufficientCalibrationSamples:
        ...         print(windows, "windows are too few")
        8 windows are too few
    """


class UnreadableFile(InvalidInput):
    """A file is truncated, damaged, edited, foreign, or in a newer format.

    Examples:
        >>> from pathlib import Path
        >>> from conformalforecast import load
        >>> _ = Path("notes.txt").write_text("Not a calibrator.")
        >>> load("notes.txt")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.UnreadableFile: ...
    """


class SaveConflict(ConformalForecastError, OSError):
    """Another writer has saved to the file since this calibrator read it. It is also an `OSError`.

    Examples:
        >>> import numpy as np
        >>> from conformalforecast import SplitConformal, load
        >>> point, truths = np.zeros((1, 9, 1)), np.ones((1, 9, 1))
        >>> SplitConformal(level=80).fit(point, truths).save("shared.cf")
        >>> fitted = load("shared.cf")
        >>> SplitConformal(level=90).fit(point, truths).save("shared.cf")
        >>> fitted.save("shared.cf")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.SaveConflict: shared.cf was saved by another writer ...
    """


class UnsupportedCapability(ConformalForecastError, TypeError):
    """The forecaster cannot do what the method needs. It is also a `TypeError`.

    Examples:
        >>> from conformalforecast.adapters import CallableAdapter
        >>> last_value = CallableAdapter(lambda y: y[:, -1:], horizon=1)
        >>> last_value.predict_quantiles([[3.0, 5.0]], [0.1, 0.9])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.UnsupportedCapability: ... lacks SupportsQuantiles. ...
    """


class UnsupportedOperation(ConformalForecastError, TypeError):
    """The call does not apply to this method, or to the way it was calibrated.

    It is also a `TypeError`.

    Examples:
        >>> import numpy as np
        >>> from conformalforecast import SplitConformal
        >>> fitted = SplitConformal().fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
        >>> fitted.forecast()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.UnsupportedOperation: This calibrator has no forecaster. ...
    """


class OverlapWarning(UserWarning):
    """Intervals rest on actuals from after their origin, so they look better than they are.

    Examples:
        >>> import warnings
        >>> import pandas as pd
        >>> from conformalforecast import SplitConformal
        >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": range(9), "ds": range(1, 10), "m": 0.0})
        >>> fitted = SplitConformal().calibrate_frame(cv_df.assign(y=1.0))
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", OverlapWarning)
        ...     fitted.conformalize(cv_df)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.OverlapWarning: 9 of 9 forecasts overlap actuals ...
    """


class SeasonWarning(UserWarning):
    """Forecasts start at a time of day or on a weekday that the backtest's origins never had.

    Examples:
        >>> import warnings
        >>> import pandas as pd
        >>> from conformalforecast import SplitConformal
        >>> noons = pd.date_range("2024-01-01 12:00", periods=9)
        >>> cv_df = pd.DataFrame({"unique_id": "a", "cutoff": noons, "ds": noons + pd.Timedelta("1h")})
        >>> fitted = SplitConformal().calibrate_frame(cv_df.assign(y=1.0, m=0.0), freq="h")
        >>> at_night = pd.DataFrame({"unique_id": ["a"], "ds": "2024-01-10 01:00", "m": 0.0})
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", SeasonWarning)
        ...     fitted.conformalize(at_night)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.SeasonWarning: 1 of 1 forecasts start at a point of ...
    """


class FallbackWarning(UserWarning):
    """A model failed on some series, and its fallback made forecasts under the model's name.

    Examples:
        >>> import warnings
        >>> import pandas as pd
        >>> from statsforecast import StatsForecast
        >>> from statsforecast.models import AutoETS, Naive
        >>> from conformalforecast.adapters import StatsForecastAdapter
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(3), "y": [1.0, 3.0, 2.0]})
        >>> sf = StatsForecast([AutoETS()], freq=1, fallback_model=Naive())
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", FallbackWarning)
        ...     StatsForecastAdapter(sf, df, horizon=1).forecast()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        conformalforecast.core.errors.FallbackWarning: The fallback Naive made 1 of 1 forecasts ...
    """
