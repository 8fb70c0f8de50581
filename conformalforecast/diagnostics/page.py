"""A report as one self-contained web page."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure

_ROWS = 10


def render(report: Any, by: Sequence[str]) -> str:
    picture = io.BytesIO()
    report.plot(Figure(figsize=(11, 9), layout="constrained")).savefig(
        picture, format="png", dpi=110
    )
    sections = [
        ("All intervals", report.overall),
        ("By size of forecast", report.table("forecast")),
    ]
    sections += [
        (f"Lowest coverage by {name}", report._worst_table(name, _ROWS)) for name in ("series", *by)
    ]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("page.html").render(
        report=report,
        picture=base64.b64encode(picture.getvalue()).decode(),
        sections=[
            (title, list(table.columns[: table.columns.get_loc("level")]), table.to_dict("records"))
            for title, table in sections
        ],
    )
