"""A report as one self-contained web page."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure

from conformalforecast.diagnostics.plots import overview_size

_ROWS = 10


def render(report: Any, by: Sequence[str]) -> str:
    picture = io.BytesIO()
    figure = Figure(figsize=overview_size(report), layout="constrained")
    report.plot(figure).savefig(picture, format="png", dpi=110)
    sections = _interval_tables(report, by) if report.levels or by else []
    scores = report._headline_scores().to_dict("records") if report._shows_scores else []
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("page.html").render(
        report=report,
        scores=scores,
        picture=base64.b64encode(picture.getvalue()).decode(),
        sections=[
            (title, list(table.columns[: table.columns.get_loc("level")]), table.to_dict("records"))
            for title, table in sections
        ],
    )


def _interval_tables(report: Any, by: Sequence[str]) -> list[tuple[str, Any]]:
    worst = [
        (f"Lowest coverage by {name}", report._worst_table(name, _ROWS)) for name in ("series", *by)
    ]
    return [
        ("All intervals", report.overall),
        ("By size of forecast", report.table("forecast")),
        *worst,
    ]
