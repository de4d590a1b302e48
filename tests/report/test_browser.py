"""The pages in a real Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from rlvr.stages.advise.page import advice_page
from rlvr.stages.advise.stage import advise, usable_groups
from rlvr.stages.artifacts.layout import IterationFiles
from rlvr.stages.artifacts.questions import Questions
from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.audit import result as audit
from rlvr.stages.compare.comparison import Comparison, Outcome
from rlvr.stages.compare.page import write_comparison
from rlvr.stages.params.settings import Params
from rlvr.stages.report.groups import read_groups
from rlvr.stages.report.published import read_run
from rlvr.stages.report.stage import run_page
from rlvr.stages.rescore.parting import rescored
from rlvr.stages.rescore.wording import page as rescore_page
from support.batches import rollout_of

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
LEGIBILITY = """() => {
    document.querySelectorAll('details').forEach(each => each.open = true);
    const all = (selector, root = document) => [...root.querySelectorAll(selector)];
    const box = each => each.getBoundingClientRect();
    const size = text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const holds = (a, b) =>
        a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;
    const faults = {
        small: all('svg text').filter(text => size(text) < 11),
        cut: all('svg text').filter(text => !holds(box(text.closest('svg')), box(text))),
        overlapping: all('svg text').filter(text => all('text', text.closest('svg'))
            .some(other => other !== text && meet(box(text), box(other)))),
        beyond: all('*').filter(each => box(each).right > innerWidth),
        scrolling: all('html, .card, .chart, td, pre')
            .filter(each => each.scrollWidth > each.clientWidth + 1),
    };
    return Object.entries(faults).flatMap(([fault, found]) =>
        found.slice(0, 3).map(each => `${fault}: ${each.textContent.trim().slice(0, 40)}`));
}"""
LONG_NAME = "grpo+hadw,advantage.function=my formulas.py:centred"
LONG_WORD = "a_word_with_nowhere_to_break_" * 4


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


def write_report(publish, folder):
    verifier = folder / "mine.py"
    verifier.write_text(
        "def check(response, row):\n"
        f"    if row['id'].startswith('1'): raise ValueError('{LONG_WORD}')\n"
        "    return '{7}' in response\n"
    )
    run = read_run(publish(settings={"verify.verifier": f"{verifier}:check"}))
    long_ticks = {"length": 40_000.0, "mismatch": 0.00025}
    run.settings["train.changes"] = [{"after": 2, "set": {"data.train": LONG_WORD}}]
    run = replace(run, summaries={n: each | long_ticks for n, each in run.summaries.items()})
    example = audit.Example(problem="1", question=LONG_WORD, response=LONG_WORD, payer="it")
    counts = {"tried": 32, "paid": 30, "chance": 0.25, "is_finding": True, "remedy": "Mend it."}
    outcome = audit.Outcome(task="choice", cheat="every option at once", example=example, **counts)
    page = run_page(run, audit.Audit(outcomes=[outcome], notes=[LONG_WORD]))
    assert "Audit of the data and rewards that the run began with" in page
    (folder / "report.html").write_text(page, encoding="utf-8")
    return folder / "report.html"


def write_compared(folder, names):
    def scores(gain):
        return {"gsm8k": {f"problem {n}": n % 2 / 4 + gain for n in range(30)}}

    curve = np.linspace(0.1, 0.5, 10_000)
    outcomes = [
        Outcome(name, seed, f"{name}-{seed}", scores(0), scores(gain), (curve + gain).tolist())
        for place, name in enumerate(names)
        for seed, gain in enumerate(0.1 + place * np.array([-0.0004, 0.0001, 0.0006]))
    ]
    write_comparison(Comparison(LONG_NAME, names, {LONG_WORD: names}, outcomes, []), folder)
    return folder / "index.html"


def write_advice(folder):
    rollouts, rewards = [], []
    for (group, sample), arm in np.ndenumerate(np.random.default_rng(0).choice(3, (60, 16))):
        paid = float(arm <= group % 2)
        rollouts.append(rollout_of(0, group, sample, "id", [0] * 20, [int(arm)], [0.0], "", True))
        rewards.append(Reward(0, group, sample, bool(paid), paid, paid, "", None, masked=False))
    groups = usable_groups(rollouts, rewards)
    advice = advise(groups, lambda rollout: np.eye(3)[rollout.token_ids[0]] - 1 / 3, 4)
    page = advice_page(advice, Params(model={"name": LONG_WORD}))
    (folder / "advice.html").write_text(page, encoding="utf-8")
    return folder / "advice.html"


def write_rescoring(artifacts, folder):
    iterations, questions = [], Questions(artifacts / "problems/train.parquet")
    for number in (1, 2, 3, 4):
        groups = read_groups(IterationFiles(artifacts, number), questions)
        old = [response.reward for group in groups for response in group.responses]
        new = [replace(each, reward=-9.0, status=LONG_WORD) if number > 3 else each for each in old]
        iterations.append(rescored(groups, new))
    page = rescore_page("run 0123", iterations, [f"verify.verifier={LONG_WORD}.py:grade"])
    assert "rlvr branch --at 2" in page
    (folder / "rescore.html").write_text(page, encoding="utf-8")
    return folder / "rescore.html"


def test_every_page_is_legible_at_any_width_with_no_sideways_scrolling(
    publish, artifacts, tmp_path
):
    from playwright.sync_api import sync_playwright

    many = ["grpo", LONG_WORD, "W" * 40, "難" * 40, *(f"{LONG_NAME}{n}" for n in range(8))]
    files = [
        write_report(publish, tmp_path),
        write_compared(tmp_path / "few", ["grpo", "dapo", LONG_NAME]),
        write_compared(tmp_path / "many", many),
        tmp_path / "few" / "differences.svg",
        write_advice(tmp_path),
        write_rescoring(artifacts, tmp_path),
    ]
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        for file in files:
            page.goto(file.as_uri())
            assert page.locator("svg text").count()
            for width in (320, 390, 480, 600, 700, 800, 1024, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                where = f"{file.relative_to(tmp_path)} at {width} px"
                faults += [f"{where}, {fault}" for fault in page.evaluate(LEGIBILITY)]
    assert not faults, "\n".join(faults)
