import io
import json
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import bounds_of, last_window, naive_backtest, two_ramps
from saved.scenarios import SCENARIOS, resumed

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def path(tmp_path):
    cf.ConformalPID().calibrate_frame(naive_backtest(two_ramps()), "m").save(tmp_path / "state.cf")
    return tmp_path / "state.cf"


def rewrite(path, name, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)


@pytest.mark.parametrize("name", SCENARIOS)
def test_version_1_files_keep_loading(name):
    expected = json.loads((SAVED / "v1" / f"{name}.json").read_text())
    seen = resumed(name, cf.load(SAVED / "v1" / f"{name}.cf"))
    assert_allclose(seen.pop("bounds"), expected.pop("bounds"), rtol=1e-5)
    assert seen == expected


@pytest.mark.parametrize(
    "ids",
    [
        [1, 2],
        ["1", "<2>"],
        [0.5, 1.5],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        pd.to_datetime(["2020", "2021"]),
    ],
)
def test_ids_and_zones_keep_their_types(ids, tmp_path):
    df = two_ramps(tz="Europe/Berlin", start="2024-03-01")
    df["unique_id"] = df["unique_id"].map(dict(zip("ab", ids, strict=True)))
    fitted = cf.SplitConformal().calibrate_frame(
        naive_backtest(df.groupby("unique_id").head(-3)), "m"
    )
    fitted.save(tmp_path / "state")
    loaded, future = cf.load(tmp_path / "state"), last_window(naive_backtest(df))
    assert (loaded.ids.dtype, loaded.ids.tolist()) == (fitted.ids.dtype, fitted.ids.tolist())
    pd.testing.assert_frame_equal(loaded.conformalize(future), fitted.conformalize(future))


def test_the_forecaster_is_passed_to_load_and_never_backtested_again(tmp_path):
    calls = []

    def predict(history):
        calls.append(history.shape)
        return history[:, -1:]

    def adapter(length, name="model"):
        return CallableAdapter(
            predict_fn=predict, horizon=1, train_df=two_ramps(length), model_name=name
        )

    cf.SplitConformal().calibrate_cv(adapter(40), 20).save(tmp_path / "state")
    calls.clear()
    result = cf.load(tmp_path / "state", forecaster=adapter(41)).forecast()
    assert bounds_of(result, model="model").tolist() == [[39, 41], [3900, 4100]]
    assert calls == [(2, 41)]
    with pytest.raises(cf.InvalidInput, match="other"):
        cf.load(tmp_path / "state", forecaster=adapter(41, "other"))


def test_a_kill_in_mid_save_leaves_the_old_file_whole(path):
    before = path.read_bytes()
    script = (
        "import os, sys, numpy, conformalforecast as cf; fitted = cf.load(sys.argv[1]);"
        "numpy.save = lambda *a, **k: os._exit(9); fitted.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b"\x80\x04K\x01.",
        lambda b: b[:900] + b"??" + b[902:],
    ],
)
def test_truncated_foreign_and_damaged_files(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(cf.UnreadableFile, match="not a whole conformalforecast file"):
        cf.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 2', "Upgrade"),
        (b'"ConformalPID"', b'"os.system"', "not defined here"),
    ],
)
def test_newer_formats_and_unknown_classes(path, old, new, message):
    rewrite(path, "manifest.json", lambda content: content.replace(old, new))
    with pytest.raises(cf.UnreadableFile, match=message):
        cf.load(path)


@pytest.mark.parametrize(("descr", "shape"), [("<f8", (10**13,)), ("|O", (1,))])
def test_absurd_sizes_and_pickled_arrays(path, descr, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    rewrite(path, "0.npy", lambda _: header.getvalue() + bytes(8))
    with pytest.raises(cf.UnreadableFile):
        cf.load(path)


def test_compressed_members_are_refused(path):
    rewrite(path, "0.npy", lambda _: bytes(10**7), zipfile.ZIP_DEFLATED)
    with pytest.raises(cf.UnreadableFile, match="compressed"):
        cf.load(path)
