import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import METHODS, noisy_panel, split_backtest, two_ramps

import conformalforecast as cf
from conformalforecast.frames import shape


@pytest.mark.parametrize("method", [m for m in METHODS if not issubclass(m, cf.OnlineMethod)])
@pytest.mark.parametrize("options", [{}, {"joint": True}], ids=str)
def test_a_part_of_a_panel_gets_the_intervals_of_the_whole(method, options):
    df = noisy_panel()
    # Errors grow over the steps in one half only, so a part's own step profile would differ.
    df["y"] = df["y"].mask(df["unique_id"] < "s06", df.groupby("unique_id")["y"].cumsum())
    cv, future = split_backtest(df, 3, windows=40)
    method = method(pooling="global", **options)
    whole = method.calibrate_frame(cv, "m")
    part = method._calibrate_part(whole, cv[cv["unique_id"] < "s03"])
    # Here a learned method's history is out of date.
    late = future.assign(**{name: future[name] + pd.Timedelta(days=9) for name in ("ds", "cutoff")})
    for frame in (future, late):
        frame = frame[frame["unique_id"] < "s03"]
        ours, expected = (f.conformalize(frame, level=[70, 90]) for f in (part, whole))
        # The networks run in single precision.
        assert_allclose(ours.iloc[:, -4:], expected.iloc[:, -4:], rtol=2e-5)


def test_each_frame_is_validated_once(monkeypatch):
    names, read_frame = [], shape.read_frame

    def counted(native, name, *rest):
        names.append(name)
        return read_frame(native, name, *rest)

    monkeypatch.setattr(shape, "read_frame", counted)
    df = two_ramps()
    cv, future = split_backtest(df, 3)
    fitted = cf.SplitConformal().calibrate_frame(cv, "m", history=df)
    fitted.conformalize(future)
    fitted.observe(df)
    assert names == ["cv_df", "history", "forecast_df", "actuals_df"]


@pytest.mark.parametrize("method", METHODS)
def test_editing_arrays_afterwards_changes_nothing(method, tmp_path):
    method = method()
    truths = np.random.default_rng(0).normal(size=(6, 5, 2))
    point = np.ones((6, 5, 2, 2)) * [0.5, 2] if method.CONSUMES_QUANTILES else np.ones((6, 5, 2))
    edited, kept = method.fit(point, truths), method.fit(point.copy(), truths.copy())
    point[:], truths[:] = 7, 9
    edited.save(tmp_path / "edited")
    kept.save(tmp_path / "kept")
    assert (tmp_path / "edited").read_bytes() == (tmp_path / "kept").read_bytes()
