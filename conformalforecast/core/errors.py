"""The errors and warnings that the library raises."""


class ConformalForecastError(Exception):
    """Base class of every error that bad input causes."""


class InvalidInput(ConformalForecastError, ValueError):
    """Data or an option is malformed or ambiguous."""


class InsufficientCalibrationSamples(InvalidInput):
    """There are too few scores for a finite bound at the level."""


class UnreadableFile(InvalidInput):
    """A file is truncated, foreign, or in a newer format."""


class UnsupportedCapability(ConformalForecastError, TypeError):
    """The forecaster cannot do what the method needs."""


class UnsupportedOperation(ConformalForecastError, TypeError):
    """The call does not apply to this method, or to the way it was calibrated."""


class OverlapWarning(UserWarning):
    """Intervals rest on actuals from after their origin, so they look better than they are."""
