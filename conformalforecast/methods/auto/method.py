"""The method that we recommend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from conformalforecast.core.checks import check_count
from conformalforecast.core.engine import CalibrationJob
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import BAND
from conformalforecast.frames.schema import Inputs
from conformalforecast.methods.auto.base import LearnedMethod
from conformalforecast.methods.auto.sources import Sources, covariates_of

MAX_SEASON = 10_000


@dataclass(frozen=True, kw_only=True)
class AutoConformal(LearnedMethod):
    """Learns across the panel where each forecast's error will fall, then conformalizes that band.

    Small quantile networks see unit-free features known at the origin: the recent history, the
    forecast's path, and the model's own band and covariates where there are any. The band is
    calibrated on scores that its network did not train on, and `observe` keeps it on its level.
    Where held-out scores favour plain split conformal, it uses that: see the calibrator's
    `details["strategy"]`.

    It also takes the arguments of `Options`.

    Args:
        season_length: The series' cycle. By default it comes from the frequency, and is 1 for
            whole-number dates.
        covariates: The columns to learn from, which must be known at the origin. By default every
            further column of the frame, or those that an adapter knows in advance.

    Raises:
        InvalidInput: An option is malformed, or contradicts another.

    Examples:
        >>> import pandas as pd
        >>> from conformalforecast.adapters import CallableAdapter
        >>> weekly = [10.0 * (day % 7) + day % 3 for day in range(200)]
        >>> df = pd.DataFrame({"unique_id": "a", "ds": range(200), "y": weekly})
        >>> last_value = CallableAdapter(lambda y: y[:, -1:], horizon=1, train_df=df)
        >>> fitted = AutoConformal(season_length=7).calibrate_cv(last_value, n_windows=150)
        >>> fitted.details["strategy"]
        'learned from history'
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

    def _candidates(self, job: CalibrationJob) -> list[Sources]:
        # The rows of plain arrays need not be a time series, so their errors stand in for a history.
        season = self.season_length or job.season_length
        basic = Sources(season, history=not job.from_arrays, errors=job.from_arrays)
        has_band = BAND in job.backtest.columns and not self.cumulative
        rich = replace(basic, band=has_band, covariates=covariates_of(job.backtest))
        return [basic] if rich == basic else [basic, rich]
