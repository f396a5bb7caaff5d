"""Reading and working the dashboard's pages in Playwright."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.service import QUICK, eventually

CURVES, DISTRIBUTIONS = "Learning curves", "Return distribution of each action"
EPISODE, DRIFT = "Returns along the stored episode", "Realised and predicted returns by day"
EVIDENCE = "Evidence of the canary over time"
UNSETTLED = QUICK | {"settle": False}
"""Hyperparameters for a job whose distributions no test reads."""


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def fill(scope, typed):
    for label, text in typed.items():
        scope.get_by_label(label, exact=True).fill(text)


def refresh(page):
    """As coming back to the tab does, so that the test need not wait for the next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def column(page, card, title):
    table = page.get_by_role("region", name=card).get_by_role("table")
    titles, *rows = table.evaluate("table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))")
    return [row[titles.index(title)] for row in rows]


def numbers_in(element):
    return [float(text.replace(",", "")) for text in re.findall(r"-?\d[\d,.]*(?:e[-+]\d+)?", element.inner_text())]


def cells(page, card, title):
    """The first text in each cell of a column, without the badges and intervals that follow it."""
    read = """(table, title) => [...table.querySelectorAll("td")]
        .filter((cell) => cell.dataset.title === title)
        .map((cell) => document.createNodeIterator(cell, NodeFilter.SHOW_TEXT).nextNode().data)"""
    return page.get_by_role("region", name=card).get_by_role("table").evaluate(read, title)


def numbers(page, card, title):
    return [float(text.partition(" ±")[0].replace(",", "")) for text in cells(page, card, title)]


def actions(page):
    return cells(page, "In numbers", "Action")


def as_shown(values):
    return pytest.approx(values, rel=1e-2)


def mean_in(text):
    return None if text == "too little data" else float(text.removeprefix("≈ ").replace(",", ""))


def wait_for_means(page, reply):
    means = [distribution["mean"] for distribution in reply["distributions"]]
    eventually(lambda: [mean_in(text) for text in column(page, "In numbers", "Mean")] == as_shown(means))


def fact(page, name):
    return page.locator("dt").filter(has_text=name).locator("+ dd")


def version_row(page, version):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=f"v{version}", exact=True))


def plot(page, chart):
    """The chart with this label, once it is drawn."""
    return page.get_by_role("img", name=chart).filter(has=page.locator(".scatterlayer .trace"))


def traces(page, chart):
    """The x, y, colour and visibility of each named trace."""
    read = "plot => plot.data?.map(({name, x, y, line, visible}) => ({name, x, y, colour: line?.color, visible}))"
    # The chart may be replaced between being found and being read.
    found = eventually(lambda: plot(page, chart).evaluate(read))
    return {trace["name"]: trace for trace in found if trace["name"]}


def trace_named(page, chart, name):
    return eventually(lambda: traces(page, chart).get(name))


def followed(page):
    """The line that marks the return that followed, if there is one."""
    return next((trace for name, trace in traces(page, DISTRIBUTIONS).items() if name.startswith("followed")), None)
