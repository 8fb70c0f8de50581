"""The method that we recommend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from conformalforecast.core.checks import check_count
from conformalforecast.core.engine import CalibrationJob, Engine
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.history import History
from conformalforecast.frames.schema import Inputs, Schema
from conformalforecast.methods.auto import fitting
from conformalforecast.methods.auto.base import LearnedMethod

MAX_SEASON = 10_000


@dataclass(frozen=True, kw_only=True)
class AutoConformal(LearnedMethod):
    """Blends four bands for each forecast, then conformalizes the blend.

    They come from the model's own quantiles, its past errors, a pretrained network that reads the
    series' history, and that network tuned to the panel with its covariates and calendar. Their
    weights and the blend's ranks are taken from backtest origins that no source had learned from,
    and `observe` keeps both current. The calibrator's `explain` says what went into each band.

    It also takes the arguments of `Options`.

    Args:
        season_length: The series' cycle. By default it comes from the frequency, or for
            whole-number dates from the history. A week of hours is read as days within weeks, and a
            year of days as weeks within years.
        covariates: The columns to learn from, which must be known at the origin. By default none, or
            with an adapter those that its model reads in advance.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> import pandas as pd
        >>> from conformalforecast.adapters import CallableAdapter
        >>> weekly = [10.0 * (day % 7) + day % 3 for day in range(200)]
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(200), "y": weekly})
        >>> last_value = CallableAdapter(lambda y: y[:, -1:], horizon=1, train_df=df)
        >>> fitted = AutoConformal().calibrate_cv(last_value)
        >>> fitted.details["season_length"], fitted.details["integer"]
        (7, True)
        >>> why = fitted.explain().iloc[0]
        >>> bool(why["model"] == 31 and 39 <= why["median"] <= 43)
        True
    """

    TAG = "auto"

    season_length: int | None = None
    covariates: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.season_length is not None:
            check_count(self.season_length, "season_length", most=MAX_SEASON)
        if isinstance(self.covariates, str):
            raise InvalidInput(f"covariates must be a list of columns; got {self.covariates!r}.")
        if self.covariates is not None:
            self._set("covariates", tuple(self.covariates))

    @property
    def inputs(self) -> Inputs:
        covariates = None if self.covariates is None else tuple(self.covariates)
        return replace(super().inputs, covariates=covariates, own_band=True)

    def _season(self, schema: Schema, history: History) -> int:
        return self.season_length or super()._season(schema, history)

    def fit_engine(self, job: CalibrationJob) -> Engine:
        historian = fitting.historian_for(job, self.season_length, reads_errors=False)
        band_levels = self.quantile_levels or list(job.band_levels)
        return fitting.fit(job, historian, band_levels, self.integer)
