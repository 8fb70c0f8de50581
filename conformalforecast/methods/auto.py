"""The method that we recommend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from conformalforecast.calibration.engines.base import Engine, Job
from conformalforecast.calibration.engines.hints import Hints, covariates_of
from conformalforecast.calibration.engines.learned import LearnedEngine
from conformalforecast.calibration.method import Method
from conformalforecast.core.arrays import check_count
from conformalforecast.core.errors import InvalidInput
from conformalforecast.core.forecasts import BAND

MAX_SEASON = 10_000


@dataclass(frozen=True, kw_only=True)
class AutoConformal(Method):
    """Learns across the panel where each forecast's error will fall, then conformalizes that band.

    Small quantile networks see unit-free features known at the origin: the recent history, the
    forecast's path, and the model's own band and covariates where there are any. The band is
    calibrated on scores that its network did not train on, and `observe` keeps it on its level.
    Where held-out scores favour plain split conformal, it uses that: see the calibrator's
    `details["strategy"]`.

    Args:
        season_length: The series' cycle. By default it comes from the frequency, and is 1 for
            whole-number dates.
        covariates: The columns to learn from, which must be known at the origin. By default every
            further column of the frame, or those that an adapter knows in advance.
    """

    IS_ONLINE: ClassVar[bool] = True
    LEARNS_FROM_PAST: ClassVar[bool] = True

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

    def choose_covariates(self, known_ahead: Sequence[str] | None) -> Sequence[str] | None:
        return known_ahead if self.covariates is None else self.covariates

    def fit_engine(self, job: Job) -> Engine:
        season, has_history = (
            self.season_length or job.season_length or 1,
            job.season_length is not None,
        )
        basic = Hints(season, self.cumulative, history=has_history, errors=not has_history)
        has_band = BAND in job.backtest.columns and not self.cumulative
        rich = replace(basic, band=has_band, covariates=covariates_of(job.backtest))
        return LearnedEngine.fit(job, [basic] if rich == basic else [basic, rich])
