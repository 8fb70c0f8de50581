import io
import re
import subprocess
import sys
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from panels import (
    METHODS,
    bounds_of,
    last_window,
    naive_backtest,
    noisy_panel,
    rewrite,
    split_backtest,
    two_ramps,
)

import conformalforecast as cf
from conformalforecast.adapters import CallableAdapter
from conformalforecast.methods.version_1 import features

VERSION_1 = Path(__file__).parents[1] / "saved" / "v1"


@pytest.fixture
def path(tmp_path):
    cf.ConformalPID().calibrate_frame(naive_backtest(two_ramps()), "m").save(tmp_path / "state.cf")
    return tmp_path / "state.cf"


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
        (b'"version": 2', b'"version": 3', "Upgrade"),
        (b'"version": 2', b'"version": 1', "not a whole"),
        (b'"pid"', b'"os.system"', "checksum"),
        (b'"alpha": 0.1', b'"alpha": 0.2', "checksum"),
        (b'"horizon": 3', b'"horizon": 4', "checksum"),
    ],
)
def test_newer_and_edited_manifests(path, old, new, message):
    rewrite(path, "manifest.json", lambda content: content.replace(old, new))
    with pytest.raises(cf.UnreadableFile, match=message):
        cf.load(path)


def test_an_edited_array_is_refused_but_a_copy_of_the_zip_is_not(path):
    rewrite(path, "0.npy", lambda content: content)
    assert cf.load(path).horizon == 3
    rewrite(path, "0.npy", lambda content: content[:-1] + b"?")
    with pytest.raises(cf.UnreadableFile, match="checksum"):
        cf.load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_no_flipped_bit_changes_the_state_unnoticed(version, tmp_path):
    path, again = tmp_path / "state", tmp_path / "again"
    released = VERSION_1 / "SplitConformal.cf"
    cf.load(released).save(path)
    expected = path.read_bytes()
    whole = released.read_bytes() if version == 1 else expected
    largest = max(zipfile.ZipFile(io.BytesIO(whole)).infolist()[1:], key=lambda m: m.file_size)
    header = whole.index(b"\x93NUMPY", largest.header_offset)
    refused = 0
    for position in [*range(header, header + 128), *range(0, len(whole), 211)]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            cf.load(path).save(again)
        except cf.UnreadableFile:
            refused += 1
        else:
            assert again.read_bytes() == expected
    assert refused > 300


@pytest.mark.parametrize("method", METHODS)
def test_a_file_names_no_class_and_holds_no_cache(method, tmp_path):
    cv, _ = split_backtest(noisy_panel(), 3)
    fitted = method().calibrate_frame(cv, "m")
    fitted.save(tmp_path / "before")
    # Forecasts of calibration windows are not recorded, but they do fill every cache.
    with pytest.warns(cf.OverlapWarning):
        fitted.conformalize(last_window(cv), level=[50, 90])
    fitted.save(tmp_path / "after")
    before, after = (zipfile.ZipFile(tmp_path / name) for name in ("before", "after"))
    assert before.namelist() == after.namelist()
    assert not re.search(rb"[A-Z]|\$code", after.read("manifest.json"))


def test_networks_on_other_features_are_refused(tmp_path, monkeypatch):
    fitted = cf.load(VERSION_1 / "AutoConformal.cf")
    with monkeypatch.context() as patch:
        patch.setattr(features, "VERSION", features.VERSION + 1)
        fitted.save(tmp_path / "state")
    with pytest.raises(cf.UnreadableFile, match="version 2 of the features"):
        cf.load(tmp_path / "state")


def test_column_names_and_labels_stay_text(tmp_path):
    cv, future = (f.assign(**{"$array": "$tag"}) for f in split_backtest(noisy_panel(), 3))
    fitted = cf.AutoConformal(by="$array").calibrate_frame(cv, "m")
    fitted.save(tmp_path / "state")
    pd.testing.assert_frame_equal(
        cf.load(tmp_path / "state").conformalize(future), fitted.conformalize(future)
    )


@pytest.mark.parametrize(("descr", "shape"), [("<f8", (10**13,)), ("|O", (1,))])
def test_absurd_sizes_and_pickled_arrays(path, descr, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    # Version 1 has no checksum to refuse the file before its arrays are read.
    path.write_bytes((VERSION_1 / "SplitConformal.cf").read_bytes())
    rewrite(path, "0.npy", lambda _: header.getvalue() + bytes(8))
    with pytest.raises(cf.UnreadableFile):
        cf.load(path)


def test_compressed_members_are_refused(path):
    rewrite(path, "0.npy", lambda _: bytes(10**7), zipfile.ZIP_DEFLATED)
    with pytest.raises(cf.UnreadableFile, match="compressed"):
        cf.load(path)


def issue_from(fitted, length):
    return fitted.conformalize(last_window(naive_backtest(two_ramps(length), bands=False)))


def test_a_save_that_would_drop_another_writers_work_is_refused(path):
    first, second = cf.load(path), cf.load(path)
    issue_from(first, 43)
    issue_from(second, 44)
    first.save(path)
    with pytest.raises(cf.SaveConflict, match="Load it again"):
        second.save(path)
    assert not list(path.parent.glob("*.tmp"))

    again = cf.load(path)
    issue_from(again, 44)
    again.save(path)
    assert cf.load(path).pending == 12
    with pytest.raises(cf.SaveConflict):
        first.save(path)
    first.save(path, overwrite=True)
    assert cf.load(path).pending == 6


def test_one_writer_saves_as_often_as_it_likes(path):
    fitted = cf.load(path)
    for length in (43, 44):
        issue_from(fitted, length)
        fitted.save(path)
    path.write_bytes(b"broken")
    fitted.save(path)
    assert cf.load(path).pending == 12


def test_of_writers_that_race_exactly_one_wins(path):
    writers = [cf.load(path) for _ in range(8)]
    for number, fitted in enumerate(writers):
        issue_from(fitted, 43 + number)
    with ThreadPoolExecutor(len(writers)) as pool:
        saves = [pool.submit(fitted.save, path) for fitted in writers]
    assert sum(isinstance(save.exception(), cf.SaveConflict) for save in saves) == 7
