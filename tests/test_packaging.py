import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
JOB = """
import pandas as pd, conformalforecast as cf
from conformalforecast.diagnostics import evaluate_frame, replay
cv = pd.DataFrame({"unique_id": 0, "cutoff": range(40), "ds": range(1, 41), "y": 1.0, "m": 0.0})
evaluate_frame(replay(cf.SplitConformal().calibrate_frame(cv[:20]), cv[20:])).to_html("report.html")
print(cf.__file__)
"""


def python(*arguments, cwd=ROOT):
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


def test_importing_loads_no_heavy_library():
    script = (
        "import sys, conformalforecast.adapters, conformalforecast.diagnostics; print(*sys.modules)"
    )
    heavy = {
        "statsforecast",
        "mlforecast",
        "neuralforecast",
        "torch",
        "lightgbm",
        "matplotlib",
        "numba",
        "pandas",
        "scipy",
        "sklearn",
    }
    assert not heavy & set(python("-c", script).split())


def test_the_wheel_works_outside_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--outdir", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "conformalforecast/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path)
    assert python("-c", JOB, cwd=tmp_path).startswith(str(tmp_path))
    assert "100.0%" in (tmp_path / "report.html").read_text("utf-8")
