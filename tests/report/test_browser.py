"""The report in a real Chromium."""

import shutil

import pytest

from rlvr.stages.report.published import read_run
from rlvr.stages.report.stage import run_page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH"),
]
PAINTED = """svg => [...svg.querySelectorAll('.data > :not(title)')].filter(shape => {
    const box = shape.getBoundingClientRect(), frame = svg.getBoundingClientRect();
    const style = getComputedStyle(shape);
    const coloured = paint => paint !== 'none' && paint !== 'rgb(0, 0, 0)';
    return box.width > 0 && box.left >= frame.left && box.right <= frame.right
        && box.top >= frame.top && box.bottom <= frame.bottom
        && (coloured(style.fill) || coloured(style.stroke));
}).length"""


def test_charts_are_drawn_and_groups_open_with_no_error_or_request(artifacts, markup, tmp_path):
    from playwright.sync_api import sync_playwright

    file = tmp_path / "index.html"
    file.write_text(run_page(read_run(artifacts)), encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        complaints, requests = [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())

        charts = page.locator("svg").all()
        painted = {each.get_attribute("aria-label"): each.evaluate(PAINTED) for each in charts}
        assert {"Accuracy", "Reward", "Entropy", "Prompt difficulty"} <= painted.keys()
        assert all(painted.values()), painted

        group = page.locator("details[open] .group").first
        response = group.locator("td pre").first
        assert not response.is_visible()
        group.locator("summary").click()
        assert response.is_visible()
        assert response.inner_text().startswith(markup)

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert (complaints, requests) == ([], [file.as_uri()])
