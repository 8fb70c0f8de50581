"""Files that release 0.1.0 wrote open whole, and go on as they did there."""

import copy
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from panels import bounds_of, noisy_panel, rewrite, split_backtest
from saved.scenarios import resumed

import conformalforecast as cf
from conformalforecast.storage.version_1 import upgrade

FOLDER = Path(__file__).parents[1] / "saved" / "v1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_file_goes_on_as_it_did(name, saved_again, tmp_path):
    fitted = cf.load(FOLDER / f"{name}.cf")
    if saved_again:
        fitted.save(tmp_path / "state")
        fitted = cf.load(tmp_path / "state")
    seen, expected = resumed(name, fitted), json.loads((FOLDER / f"{name}.json").read_text())
    # Networks round differently on other processors.
    tolerance = 1e-5 if "strategy" in fitted.details else 1e-12
    assert_allclose(seen.pop("bounds"), expected.pop("bounds"), rtol=tolerance)
    assert seen == expected


@pytest.mark.parametrize("name", [name for name in NAMES if name[0].isupper()])
def test_a_file_serves_other_levels_and_has_error_paths(name):
    fitted = cf.load(FOLDER / f"{name}.cf")
    cv, holdout = split_backtest(noisy_panel(series=6, length=70), 6, horizon=2)
    future = holdout[holdout["cutoff"] == holdout["cutoff"].unique()[1]].drop(columns="y")
    result = fitted.conformalize(future, level=[50, 80], quantiles=[0.1, 0.9])
    assert_array_equal(bounds_of(result, 80), result[["m-q-10", "m-q-90"]])
    assert (np.diff(bounds_of(result, 50)) < np.diff(bounds_of(result, 80))).all()

    kept = fitted._only.error_paths
    if not len(kept.series):
        assert not name.startswith(("Split", "Conformalized", "Auto", "Sequential"))
        with pytest.raises(cf.UnsupportedOperation, match="Calibrate again"):
            fitted.simulate(future)
        return
    drawn = fitted.simulate(future, 2000).merge(result, on=["unique_id", "ds"])
    assert drawn["m_x"].between(*bounds_of(drawn, 80).T).mean() == pytest.approx(0.8, abs=0.04)

    known = pd.concat([cv, holdout]).set_index(["unique_id", "cutoff"])
    errors = (known["y"] - known["m"]).sort_index()
    for series, origin, path in zip(kept.series, kept.origin, kept.errors, strict=True):
        assert_allclose(path, errors[fitted.ids[series], origin.astype("M8[D]")])


def test_the_upgrade_leaves_its_input_alone():
    path = FOLDER / "covariates-auto.cf"
    state = json.loads(zipfile.ZipFile(path).read("manifest.json"))["state"]
    with np.load(path) as members:
        arrays = {int(name): members[name] for name in members if name.isdigit()}
    before = copy.deepcopy((state, arrays))
    assert upgrade(state, arrays)["method"]["$tag"] == "auto"
    assert_equal((state, arrays), before)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"level": 80', b'"level": 95'),
        (b'"horizon": 2', b'"horizon": 3'),
        (b'"SplitConformal"', b'"os.system"'),
        (b'"Ledger"', b'"array"'),
    ],
)
def test_an_edited_manifest_is_refused(old, new, tmp_path):
    path = tmp_path / "state"
    path.write_bytes((FOLDER / "SplitConformal.cf").read_bytes())
    rewrite(path, "manifest.json", lambda content: content.replace(old, new))
    with pytest.raises(cf.UnreadableFile):
        cf.load(path)


def test_an_array_that_is_listed_twice_is_refused(tmp_path):
    def share_an_array(manifest):
        document = json.loads(manifest)
        support = document["state"]["Calibrator"]["pipeline"]["Pipeline"]["support"]["Support"]
        support["last_origin"] = support["last_date"]
        return json.dumps(document)

    path = tmp_path / "state"
    path.write_bytes((FOLDER / "SplitConformal.cf").read_bytes())
    rewrite(path, "manifest.json", share_an_array)
    with pytest.raises(cf.UnreadableFile):
        cf.load(path)
