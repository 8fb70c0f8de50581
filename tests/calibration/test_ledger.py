import numpy as np
import pandas as pd
import pytest

import conformalforecast as cf

ACI = cf.AdaptiveConformalInference(gamma=0.05)


TODAY = 100


def calibrated(method=ACI, horizon=3, ids=("a",)):
    """Errors 1..9 at every step: the band is f ± 9, and the rule has not moved yet."""
    index = pd.MultiIndex.from_product(
        [ids, range(9), range(1, horizon + 1)], names=["unique_id", "cutoff", "step"]
    )
    cv = index.to_frame(index=False)
    cv = cv.assign(ds=cv["cutoff"] + cv.pop("step"), y=cv["cutoff"] + 1.0, m=0.0)
    return method.calibrate_frame(cv, "m", freq=1)


def issue(fitted, origin, point=0.0, ids=("a",)):
    steps = np.tile(np.arange(1, fitted.horizon + 1), len(ids))
    frame = pd.DataFrame(
        {"unique_id": np.repeat(ids, fitted.horizon), "ds": origin + steps, "m": point}
    )
    return fitted.conformalize(frame.assign(cutoff=origin))


def send(fitted, date, y, name="a"):
    fitted.observe(pd.DataFrame({"unique_id": name, "ds": [date], "y": y}))


def tally(fitted):
    return fitted.coverage("step")[["n", "misses"]].to_numpy().T.tolist()


def test_one_actual_settles_one_step_of_each_earlier_forecast():
    fitted = calibrated(horizon=14)
    for age in range(14, 0, -1):
        issue(fitted, TODAY - age, point=100.0 * (age == 5))
    send(fitted, TODAY, 0.0)
    assert tally(fitted) == [[1] * 14, [0, 0, 0, 0, 1] + [0] * 9]
    assert fitted.pending == 14 * 14 - 14


def test_late_repeated_and_corrected_actuals():
    fitted = calibrated()
    issue(fitted, TODAY)
    for date in (3, 1, 1):
        send(fitted, TODAY + date, 50.0)
    assert tally(fitted) == [[1, 0, 1], [1, 0, 1]]
    assert fitted.details["alpha"].ravel() == pytest.approx([0.055, 0.1, 0.055])
    send(fitted, TODAY + 1, 2.0)
    assert tally(fitted) == [[1, 0, 1], [0, 0, 1]]
    assert fitted.details["alpha"].ravel() == pytest.approx([0.105, 0.1, 0.055])


@pytest.mark.parametrize("pooling", ["series", "global"])
def test_a_correction_replaces_the_stored_score(pooling):
    method = cf.NonexchangeableConformalPrediction(rho=1, pooling=pooling)
    corrected, direct = (
        calibrated(method, ids=("a", "b", "c")),
        calibrated(method, ids=("a", "b", "c")),
    )
    for fitted, values in ((corrected, [5000.0, 11.0]), (direct, [11.0])):
        issue(fitted, 11)
        for value in values:
            send(fitted, 12, value)
    pd.testing.assert_frame_equal(issue(corrected, 12), issue(direct, 12))


def test_conflicting_actuals_are_refused():
    with pytest.raises(cf.InvalidInput, match="different values for series 'a' at 5"):
        calibrated().observe(pd.DataFrame({"unique_id": "a", "ds": 5, "y": [1.0, 2.0]}))


def test_issuing_again_replaces_only_what_was_not_judged():
    fitted = calibrated(cf.SplitConformal())
    issue(fitted, TODAY, point=0.0)
    send(fitted, TODAY + 1, 0.0)
    issue(fitted, TODAY, point=100.0)
    for step in (1, 2, 3):
        send(fitted, TODAY + step, 0.0)
    assert tally(fitted) == [[1, 1, 1], [0, 1, 1]]


def test_an_actual_on_the_bound_is_a_hit():
    fitted = calibrated()
    upper = issue(fitted, TODAY, point=0.1 + 0.2)["m-hi-90"][0]
    send(fitted, TODAY + 1, upper)
    assert fitted.details["alpha"].ravel()[0] == pytest.approx(0.105)


def test_a_total_waits_for_all_its_actuals():
    fitted = calibrated(cf.SplitConformal(cumulative=True, side="upper"))
    assert issue(fitted, TODAY)["m-hi-90"].tolist() == [9, 18, 27]
    send(fitted, TODAY + 2, 15.0)
    assert tally(fitted) == [[0, 0, 0], [0, 0, 0]]
    send(fitted, TODAY + 1, 5.0)
    assert tally(fitted) == [[1, 1, 0], [0, 1, 0]]


def test_a_history_that_runs_ahead_settles_no_total():
    fitted = calibrated(cf.AdaptiveConformalInference(cumulative=True))
    history = pd.DataFrame({"unique_id": "a", "ds": range(TODAY + 9), "y": 1.0})
    fitted.conformalize(history[TODAY + 1 : TODAY + 4].assign(m=0.0), history=history)
    send(fitted, TODAY + 1, 1.0)
    assert tally(fitted)[0] == [1, 0, 0]


def test_new_series_join_and_vanished_ones_expire():
    fitted = calibrated(cf.AdaptiveConformalInference(expiry=5), ids=("a", "gone"))
    issue(fitted, TODAY, ids=("a", "gone"))
    for day in range(TODAY + 1, TODAY + 20):
        send(fitted, day, 1.0)
        send(fitted, day, 1.0, "new")
        assert np.isfinite(issue(fitted, day, ids=("a", "new"))["m-hi-90"]).all()
    assert fitted.expired == 3
    send(fitted, TODAY + 1, 1.0, "gone")
    assert fitted.coverage("series").set_index("unique_id")["n"].to_dict() == {
        "a": 54,
        "gone": 0,
        "new": 51,
    }


def test_a_rule_that_fails_half_way_changes_nothing(tmp_path):
    class Fragile(cf.AdaptiveConformalInference):
        def adapt(self, state, outcomes):
            if (outcomes.score > 40).any():
                raise ArithmeticError
            return super().adapt(state, outcomes)

    fitted = calibrated(Fragile())
    issue(fitted, TODAY)
    fitted.save(tmp_path / "before")
    with pytest.raises(ArithmeticError):
        fitted.observe(
            pd.DataFrame({"unique_id": "a", "ds": [TODAY + 1, TODAY + 2], "y": [20.0, 50.0]})
        )
    fitted.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_size_stays_flat_over_a_thousand_days(tmp_path):
    fitted, sizes = calibrated(cf.ConformalPID()), []
    for day, y in enumerate(np.random.default_rng(0).normal(size=1000), start=12):
        send(fitted, day, y)
        issue(fitted, day)
        if day in (200, 1011):
            fitted.save(tmp_path / "state")
            sizes.append((tmp_path / "state").stat().st_size)
    assert sizes[1] <= 1.1 * sizes[0]


def test_array_calibrators_refuse_frames():
    fitted = ACI.fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)))
    with pytest.raises(cf.UnsupportedOperation, match="fitted on arrays"):
        send(fitted, 1, 1.0)
    with pytest.raises(cf.UnsupportedOperation, match="no forecaster"):
        fitted.forecast()
