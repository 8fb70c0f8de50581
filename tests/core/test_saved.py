"""A file finds the class that was saved, or says that it cannot."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from panels import band_at, scores

import conformalforecast as cf
from conformalforecast.core import saved

SOURCE = """
import conformalforecast as cf

class Mine(cf.OnlineMethod):
    {first_line}
    def propose(self, state, recent):
        return {{"threshold": recent.quantile(self.scorer.alphas) {change}}}
"""


def define(change, first_line=""):
    namespace = {"__name__": "__main__"}
    exec(SOURCE.format(change=change, first_line=first_line), namespace)
    return namespace["Mine"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "_CLASSES", list(saved._CLASSES))
    define("* 2")().fit(*scores(*range(1, 10))).save(tmp_path / "state")
    return tmp_path / "state"


def forget_definitions():
    saved._CLASSES[:] = [kind for kind in saved._CLASSES if kind.__name__ != "Mine"]


@pytest.mark.parametrize("other", ["* 5", "+ 2"])
def test_a_later_class_of_the_same_name_does_not_stand_in(path, other):
    define(other)
    assert band_at(cf.load(path)) == [-18, 18]
    forget_definitions()
    with pytest.raises(cf.UnreadableFile, match="not defined here"):
        cf.load(path)
    define(other)
    with pytest.raises(cf.UnreadableFile, match="TAG = 'Mine'"):
        cf.load(path)


def test_classes_that_differ_only_in_what_they_close_over(tmp_path):
    def widened(factor):
        class Widened(cf.OnlineMethod):
            def propose(self, state, recent):
                return {"threshold": factor * recent.quantile(self.scorer.alphas)}

        return Widened

    widened(2)().fit(*scores(*range(1, 10))).save(tmp_path / "state")
    widened(5)
    assert band_at(cf.load(tmp_path / "state")) == [-18, 18]


def test_the_same_code_loads_in_another_process_whatever_its_comments(path):
    source = SOURCE.format(change="* 2", first_line='"""Now documented."""  # And commented.\n')
    script = f"{source}\nprint(cf.load({str(path)!r}).interval([[[0.0]]]).max())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "18.0"


def test_a_tag_lets_changed_code_load_the_file(path):
    forget_definitions()
    define("* 3", first_line="TAG = 'Mine'")
    assert band_at(cf.load(path)) == [-27, 27]


def test_under_another_python_the_name_must_be_unambiguous(path, monkeypatch):
    monkeypatch.setattr(saved, "_PYTHON", "4.0")
    assert band_at(cf.load(path)) == [-18, 18]
    define("* 5")
    with pytest.raises(cf.UnreadableFile, match="several"):
        cf.load(path)


def test_a_users_class_cannot_take_one_of_our_tags(tmp_path):
    class Impostor(cf.SplitConformal):
        TAG = "split"

    for method in (cf.SplitConformal, Impostor):
        method().fit(*scores(*range(9))).save(tmp_path / "state")
        assert type(cf.load(tmp_path / "state").method) is method


def test_a_users_engine_may_hold_one_of_ours(tmp_path):
    @dataclass
    class Doubling(cf.Engine):
        inner: cf.Engine
        factors: dict

        def thresholds(self, forecasts):
            return {
                "threshold": self.inner.thresholds(forecasts)["threshold"] * self.factors["all"]
            }

    class Doubled(cf.Method):
        def fit_engine(self, job):
            return Doubling(job.scorer, super().fit_engine(job), {"all": np.array([2.0])})

    Doubled().fit(*scores(*range(1, 10))).save(tmp_path / "state")
    assert band_at(cf.load(tmp_path / "state")) == [-18, 18]


def test_the_same_code_in_two_modules(tmp_path):
    def define_in(module, factor):
        namespace = {"__name__": module, "FACTOR": factor}
        exec(SOURCE.format(change="* FACTOR", first_line="").replace("Mine", "Twin"), namespace)
        return namespace["Twin"]

    define_in("first", 2)().fit(*scores(*range(1, 10))).save(tmp_path / "state")
    define_in("second", 5)
    assert band_at(cf.load(tmp_path / "state")) == [-18, 18]
