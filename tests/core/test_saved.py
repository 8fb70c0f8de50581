"""A file finds the class that was saved, or says that it cannot."""

import subprocess
import sys
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from panels import band_at, bounds_of, scores

import conformalforecast as cf
from conformalforecast.core import saved

SOURCE = """
import functools
import numpy as np
import conformalforecast as cf

def logged(function):
    return functools.wraps(function)(lambda *given: function(*given))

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
    monkeypatch.setattr(saved, "_CLASSES", dict(saved._CLASSES))
    define("* 2")().fit(*scores(*range(1, 10))).save(tmp_path / "state")
    return tmp_path / "state"


def forget_definitions():
    for kind in [kind for kind in saved._CLASSES if kind.__name__ == "Mine"]:
        del saved._CLASSES[kind]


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


@pytest.mark.parametrize(
    ("member", "first", "second"),
    [
        ("def size(self): return 2 if {} self.by else 5", "", "not"),
        ("def size(self): return self.by {} 5", "and", "or"),
        ("def size(self): return self.by {} None", "is", "is not"),
        ("def size(self, *, factor={}): return factor", 2, 5),
        ("@logged\n    def size(self): return {}", 2, 5),
        ("@functools.cached_property\n    def size(self): return {}", 2, 5),
        ("SIZES = {{'all': [{}]}}", 2, 5),
        ("SIZES = np.array([{}])", 2, 5),
        ("COMBINE = np.{}", "add", "multiply"),
        ("{}", "TAG = 'Mine'", "pass"),
    ],
)
def test_small_differences_tell_classes_apart(member, first, second, path):
    saved_class = define("* 2", member.format(first))
    saved_class().fit(*scores(*range(9))).save(path)
    define("* 2", member.format(second))
    assert type(cf.load(path).method) is saved_class
    forget_definitions()
    define("* 2", member.format(second))
    with pytest.raises(cf.UnreadableFile, match="TAG = 'Mine'"):
        cf.load(path)


def test_a_class_that_keeps_a_log_is_still_itself(path):
    logging = define("* 2", "CALLS = []")
    logging().fit(*scores(*range(9))).save(path)
    logging.CALLS.append(1)
    assert type(cf.load(path).method) is logging


def test_a_notebook_cell_and_a_script_define_the_same_class(path):
    imports, body = SOURCE.format(change="* np.sqrt(4)", first_line="").split("class ")
    namespace = {"__name__": "__main__"}
    for cell in (imports, f"class {body}"):
        exec(cell, namespace)
    namespace["Mine"]().fit(*scores(*range(1, 10))).save(path)
    forget_definitions()
    define("* np.sqrt(4)")
    assert band_at(cf.load(path)) == [-18, 18]


def test_an_engines_state_is_saved_whole_or_refused(tmp_path):
    @dataclass
    class Counted(cf.Engine):
        radius: float = field(init=False, default=0.0)

        def thresholds(self, forecasts):
            return {"threshold": np.full((len(forecasts), 1, 1, 1), self.radius)}

    class ByHand(Counted):
        def __init__(self, scorer, extra=None):
            super().__init__(scorer)

    def fitted_with(kind):
        class Using(cf.Method):
            def fit_engine(self, job):
                engine = kind(job.scorer)
                engine.radius = 20.0
                return engine

        return Using().fit(*scores(*range(9)))

    fitted_with(Counted).save(tmp_path / "state")
    assert band_at(cf.load(tmp_path / "state")) == [-20, 20]
    with pytest.raises(cf.InvalidInput, match=r"\['extra'\] are not fields"):
        fitted_with(ByHand).save(tmp_path / "state")


def test_one_of_our_engines_keeps_a_scorer_that_it_was_given(tmp_path):
    class Stricter(cf.Method):
        def fit_engine(self, job):
            halved = replace(job.scorer, alphas=job.scorer.alphas / 2)
            return super().fit_engine(replace(job, scorer=halved))

    cv = pd.DataFrame({"unique_id": 0, "cutoff": range(19), "ds": range(1, 20), "y": range(1, 20)})
    fitted = Stricter().calibrate_frame(cv.assign(m=0.0))
    fitted.save(tmp_path / "state")
    future = pd.DataFrame({"unique_id": [0], "ds": 20, "m": 0.0})
    for calibrator in (fitted, cf.load(tmp_path / "state")):
        assert bounds_of(calibrator.conformalize(future)).tolist() == [[-19, 19]]


def test_an_online_engine_keeps_a_scorer_that_it_was_given(tmp_path):
    class Floored(cf.AdaptiveConformalInference):
        def fit_engine(self, job):
            return super().fit_engine(replace(job, scorer=replace(job.scorer, limits=(0, np.inf))))

    fitted = Floored().fit(*scores(*[2.0] * 9))
    fitted.save(tmp_path / "state")
    assert band_at(fitted) == band_at(cf.load(tmp_path / "state")) == [0, 2]
