import io
import itertools
import json
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest

from genboot.errors import GenbootError
from genboot.report import progress
from genboot.report.formats import as_csv, as_json
from genboot.report.page import render_page
from genboot.report.plots import plot_band, plot_draws, plot_training
from genboot.report.summary import Summary

AWKWARD = ["<script>", "$x$", r"$\nonsense{$", "[bold]", "_hidden"]


def summary_of(names, **columns):
    table = pd.DataFrame(columns, index=pd.Index(names, name="term"))
    return Summary("Title", {"Rows": "9", "Formula": " + ".join(names)}, table, ("A note.",))


def drawn_text(figure):
    """Everything written on a figure, as SVG text elements."""
    page = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(page, format="svg")
    return page.getvalue().replace("&lt;", "<").replace("&gt;", ">")


def test_summary_in_a_terminal():
    summary = summary_of(["a", "体重"], estimate=[-12.3456, 0.0012], failed=[0, 12])
    assert repr(summary).splitlines() == [
        "Title",
        "",
        "Rows     9",
        "Formula  a + 体重",
        "",
        "term    estimate  failed",
        "------------------------",
        "a     -12.35           0",
        "体重    0.001200      12",
        "",
        "A note.",
    ]


def test_a_narrow_interval_far_from_zero_keeps_its_digits():
    text = str(summary_of(["a", "b"], lower=[1000.061, -np.inf], upper=[1000.183, np.nan]))
    assert text.splitlines()[-4].split() == ["a", "1000.06", "1000.18"]
    assert text.splitlines()[-3].split() == ["b", "-inf", "NaN"]


def test_names_stay_text_in_a_summary():
    summary = summary_of([*AWKWARD, "\x1b[2J"], estimate=np.ones(6))
    assert all(name in str(summary) for name in AWKWARD)
    assert "\x1b" not in str(summary)
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()
    assert "$x$" not in summary._repr_html_()


def test_names_stay_text_in_plots():
    ones = np.ones(len(AWKWARD))
    draws = np.random.default_rng(0).normal(size=(50, len(AWKWARD)))
    for figure in (
        plot_draws(draws, AWKWARD, 0 * ones, -ones, ones),
        plot_band(AWKWARD, 0 * ones, (-ones, ones), (-2 * ones, 2 * ones), "", ""),
    ):
        text = drawn_text(figure)
        assert all(f">{name}</text>" in text for name in AWKWARD)


def test_draws_that_cannot_be_shown_are_counted():
    draws = np.random.default_rng(0).normal(size=(500, 3))
    draws[:3, 0], draws[3:5, 0], draws[5, 0] = np.nan, np.inf, 1e9
    draws[:, 1], draws[:, 2] = 7.0, np.nan
    figure = plot_draws(draws, list("abc"), [0, 7, 1], [-2, 7, np.nan], [np.inf, 7, np.nan])
    assert [axes.get_xlabel().replace("\n", " ") for axes in figure.axes] == [
        "3 no estimate, 2 infinite, 1 off scale",
        "",
        "500 no estimate",
    ]
    assert figure.axes[0].get_xlim()[1] < 10
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_terms_can_be_chosen_and_a_cut_is_announced():
    names, zeros = [f"x{j}" for j in range(70)], np.zeros(70)
    arguments = np.zeros((5, 70)), names, zeros, zeros, zeros
    assert plot_draws(*arguments).get_suptitle() == "The first 60 of 70 terms"
    assert [a.get_title() for a in plot_draws(*arguments, ["x69", "x2"]).axes] == ["x69", "x2"]
    with pytest.raises(GenbootError, match="no term 'y'"):
        plot_draws(*arguments, "y")


@pytest.mark.parametrize(("centre", "spread"), [(1e4, 0.05), (0, 600), (-0.02, 0.004), (5e7, 1)])
def test_tick_labels_do_not_touch(centre, spread):
    draws, marks = np.random.default_rng(0).normal(centre, spread, (500, 12)), np.full(12, centre)
    figure = plot_draws(draws, list("abcdefghijkl"), marks, marks, marks)
    figure.draw_without_rendering()
    for axes in figure.axes:
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert len(boxes) >= 2
        assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_a_very_long_name_does_not_widen_the_other_rows():
    lines = str(summary_of(["a", "b" * 70], estimate=[1.0, 2.0])).splitlines()
    assert lines[-5:-2] == ["a        1.000", "b" * 70, "         2.000"]


def test_a_band_is_drawn_in_order_of_x():
    x = np.array([3.0, 1.0, 2.0])
    axes = plot_band(x, 2 * x, (x, 3 * x), (0 * x, np.full(3, np.inf)), "x", "y").axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[1, 2], [2, 4], [3, 6]])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == axes.get_ylim()[1]


def test_training_shows_the_errors_that_were_measured():
    history = pd.DataFrame({"objective": [3, 2, 1], "error": [0.5, np.nan, 0.01]}, index=[0, 5, 10])
    errors, limit = plot_training(history, 0.1).axes[1].lines
    np.testing.assert_array_equal(errors.get_xydata(), [[0, 0.5], [10, 0.01]])
    assert limit.get_ydata()[0] == 0.1


@pytest.mark.parametrize(
    ("show", "terminal", "patience", "expected"),
    [
        (True, False, 60, True),
        (False, True, 0, False),
        (None, False, 0, False),
        (None, True, 60, False),
        (None, True, 0, True),
    ],
)
def test_when_progress_shows(monkeypatch, capsys, show, terminal, patience, expected):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    with progress.progress_bar(10, "Resampling", show) as advance:
        advance(4)
        advance(6)
    printed = capsys.readouterr()
    assert ("Resampling" in printed.err) == expected
    assert printed.out == ""


def test_summaries_and_silent_progress_load_nothing_heavy():
    script = (
        "import sys, genboot.report.summary, genboot.report.progress as p\n"
        "with p.progress_bar(1, '', None) as advance: advance(1)\n"
        "print({'tqdm', 'matplotlib', 'jax', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"set()\n"


def test_csv_keeps_formulas_inert_and_numbers_whole():
    summary = summary_of(["=1+1", "-x", "a,b"], estimate=[-0.1 - 0.2, np.inf, np.nan])
    assert as_csv(summary) == "term,estimate\n'=1+1,-0.30000000000000004\n'-x,inf\n\"a,b\",\n"


def test_json_is_valid_with_infinite_and_missing_limits():
    summary = summary_of(["a", "b"], lower=[-np.inf, np.nan], failed=[1, 2])
    assert json.loads(as_json(summary), parse_constant=pytest.fail)["table"] == [
        {"term": "a", "lower": "-Infinity", "failed": 1},
        {"term": "b", "lower": None, "failed": 2},
    ]


def test_the_page_is_self_contained_and_keeps_names_as_text():
    figure = plot_draws(np.zeros((5, 1)), ["<script>"], [0], [0], [0])
    summary = summary_of(AWKWARD, estimate=np.ones(5))
    page = render_page([summary], {"Draws": figure}, {"Seed": "42", "Command": "<script>"})
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"]
    assert all(text in page for text in ["&lt;script&gt;", ">42<", f"numpy {np.__version__}"])


def test_every_index_level_is_aligned_whatever_its_script():
    index = pd.MultiIndex.from_tuples([("e\u0301", 0.25), ("体重", 0.5)], names=["term", "tau"])
    summary = Summary("Title", {}, pd.DataFrame({"estimate": [1.0, -20.0]}, index=index))
    assert str(summary).splitlines()[2:] == [
        "term  tau   estimate",
        "--------------------",
        "e\u0301     0.25     1.000",
        "体重  0.5    -20.00",
    ]
    assert summary.to_html().count('<th scope="row"') == 4
