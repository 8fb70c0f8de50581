"""Saves each scenario that has no file in the current format version, and what it goes on to give.

Run `python -m saved.make` in `tests/`. Files of released versions are never rewritten.
"""

import json
from pathlib import Path

from saved.scenarios import SCENARIOS, resumed

import conformalforecast as cf
from conformalforecast.storage.format import VERSION

if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{VERSION}"
    folder.mkdir(exist_ok=True)
    for name, scenario in SCENARIOS.items():
        path = folder / f"{name}.cf"
        if not path.exists():
            scenario.start().save(path)
        if not path.with_suffix(".json").exists():
            path.with_suffix(".json").write_text(json.dumps(resumed(name, cf.load(path))) + "\n")
