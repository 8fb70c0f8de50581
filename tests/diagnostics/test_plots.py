import html.parser

import matplotlib.pyplot as plt
import numpy as np
from panels import flat, naive_backtest, noisy_panel

from conformalforecast.diagnostics import evaluate_frame, plot_fan

DF = noisy_panel()


CV = naive_backtest(DF, windows=40)


def test_text_stays_text_in_pages_and_plots(tmp_path):
    name, model = "<b>&$x_{$", "<i>$m^^$"
    frame = (
        CV[CV["unique_id"] == "s00"]
        .assign(unique_id=name)
        .rename(columns=lambda c: c.replace("m", model, 1) if c[0] == "m" else c)
    )
    report = evaluate_frame(frame, model)
    report.to_html(tmp_path / "report.html")
    for page in ((tmp_path / "report.html").read_text(encoding="utf-8"), report._repr_html_()):
        parser, text = html.parser.HTMLParser(), []
        parser.handle_data = text.append
        parser.feed(page)
        assert model in "".join(text)
        assert "<i>" not in page
        assert "http" not in page.split("base64,")[0]
    assert html.escape(name) in (tmp_path / "report.html").read_text(encoding="utf-8")
    ax = report.plot_fan(name, ax=plt.subplots()[1])
    ax.figure.canvas.draw()
    assert ax.get_title(loc="left") == f"{name}: {model}"


def test_the_fan_chart_marks_misses_and_draws_plain_forecasts():
    ax = evaluate_frame(flat([0, 5, 0, -5], high=[1, 1, np.inf, 1])).plot_fan()
    assert ax.collections[-1].get_offsets().tolist() == [[2, 5], [4, -5]]
    ax = plot_fan(CV.drop(columns="y"), history=DF, series="s03")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "history",
        "50%",
        "80%",
        "90%",
        "forecast",
    ]
    plt.close("all")


def test_the_fan_chart_shows_where_a_band_off_the_forecast_is_centred():
    def lines(frame):
        return {line.get_label(): line.get_ydata() for line in plot_fan(frame).get_lines()}

    frame = flat([0, 0, 0]).drop(columns="y")
    assert list(lines(frame.assign(**{"m-q-50": 0.01}))) == ["history", "forecast"]
    assert list(lines(frame.assign(**{"m-q-50": 0.6}))["calibrated median"]) == [0.6] * 3
    assert list(lines(frame.assign(m=3.0))["middle of 90%"]) == [0] * 3
    plt.close("all")
