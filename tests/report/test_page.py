import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from rlvr.stages.audit.result import Audit, Example, Outcome
from rlvr.stages.errors import UserError
from rlvr.stages.report.bias import bands
from rlvr.stages.report.clipping import CHARACTERS, clipped
from rlvr.stages.report.findings import findings
from rlvr.stages.report.groups import shown_groups, survey
from rlvr.stages.report.published import read_run
from rlvr.stages.report.stage import run_page


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = Counter(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(artifacts):
    return read_run(artifacts)


def test_user_and_model_text_stays_text_and_nothing_is_fetched(run, markup):
    html = run_page(run)
    page = Parsed(html)
    assert f"{markup} \\boxed{{7}}" in page.text
    assert page.tags["script"] == page.tags["img"] == 0
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not re.search(rb"url\(|@import", html.encode())


def test_the_page_is_the_same_anywhere_and_loads_no_heavy_library(run, artifacts, tmp_path):
    code = (
        "import sys, pathlib\n"
        "from rlvr.stages.report.stage import run_page\n"
        "from rlvr.stages.report.published import read_run\n"
        "sys.stdout.buffer.write(run_page(read_run(pathlib.Path(sys.argv[1]))).encode())\n"
        "assert not {'torch', 'mlflow', 'transformers'} & sys.modules.keys()"
    )
    moved = shutil.copytree(artifacts, tmp_path / "moved")
    assert subprocess.check_output([sys.executable, "-c", code, moved]).decode() == run_page(run)


def test_evaluations_made_with_other_settings_are_not_plotted(run):
    assert list(run.evaluations) == [0, 2, 4]


def test_policies_evaluated_differently_are_not_compared(publish):
    with pytest.raises(UserError, match="dvc repro"):
        read_run(publish(skills=[0.5], evaluated={"base": ("older", 0.2)}))


@pytest.mark.parametrize(
    ("skill", "verdict"), [(0.8, "improved"), (0.2, "no detectable change"), (0.0, "Accuracy fell")]
)
def test_the_page_says_whether_the_change_is_real(publish, skill, verdict):
    page = Parsed(run_page(read_run(publish([0.5], evaluated={"trained": ("same", skill)}))))
    verdicts = ("improved", "no detectable change", "Accuracy fell")
    assert [each for each in verdicts if each in page.text] == [verdict]
    assert "20 of 30 problems" in page.text


def test_a_run_with_no_eval_set_no_signal_and_no_hadw_has_a_page(publish):
    artifacts = publish([0.0], {"advantage.hadw.enabled": False}, with_sets=False)
    text = Parsed(run_page(read_run(artifacts))).text
    for words in ("There is no eval set", "8 of 8 groups (100.0%) had no signal", "was off"):
        assert words in text


def test_a_run_whose_verifier_always_broke_has_a_page(publish, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def check(response, row):\n    raise ValueError('<script>')\n"
    )
    artifacts = publish([0.5], {"verify.verifier": f"{tmp_path}/mine.py:check"})
    page = Parsed(run_page(read_run(artifacts)))
    assert "64 of 64 training responses were left out" in page.text
    assert "80 of 80 samples" in page.text
    assert "ValueError: <script>" in page.text
    assert page.tags["script"] == 0


def test_a_healthy_run_has_no_warning(run):
    assert findings(run, Counter(correct=1)) == []


@pytest.mark.parametrize(
    ("last", "topic", "words"),
    [
        ({"signal": 0.0, "accuracy": 0.0}, "No signal", "too hard"),
        ({"signal": 0.1, "accuracy": 0.98}, "No signal", "too easy"),
        ({"truncated": 0.4}, "Truncation", "rollout.max_tokens"),
        ({"entropy": 0.05}, "Entropy collapse", "from 0.75 to 0.05"),
        ({"mismatch": 0.008}, "Mismatch", "iteration 4"),
    ],
)
def test_trouble_is_named_in_plain_words(run, last, topic, words):
    troubled = replace(run, summaries=run.summaries | {4: run.summaries[4] | last})
    [finding] = findings(troubled, Counter())
    assert finding.topic == topic
    assert words in finding.text


def test_the_bias_table_gives_the_worked_case(publish):
    """Groups of 1, 3 and 0 right in 4, under an anchor of 0.4."""
    settings = {"rollout.group_size": 4, "rollout.prompts": 3}
    settings |= {"advantage.hadw.anchor": "fixed", "advantage.hadw.value": 0.4}
    groups, _ = survey(read_run(publish([[1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0]], settings)))
    assert [group.has_signal for group in groups] == [True, True, False]
    none, hard, easy = bands(groups, 4)
    bias = (0.25 - 0.25**4) / (1 - 0.25**4 - 0.75**4) - 0.25
    assert none == ("all wrong", 1, 1 / 3, None, None, None)
    assert hard[3:] == pytest.approx((bias, 1.510385, 1.118920), abs=1e-6)
    assert easy[3:] == pytest.approx((-bias, 0.916095, 1.844788), abs=1e-6)


def test_the_browser_of_groups_stays_small_and_keeps_the_extremes(publish):
    run = read_run(publish([0.5] * 7, {"rollout.group_size": 20}, with_sets=False))
    shown = shown_groups(run)
    assert (len(shown), min(shown), max(shown)) == (5, 1, 7)
    rates = [group.pass_rate for group in survey(run)[0] if group.iteration == 7]
    assert [shown[7][end].right / 20 for end in (0, -1)] == [min(rates), max(rates)]
    assert (len(shown[7]), len(shown[7][0].shown)) == (6, 16)


def test_a_long_response_keeps_its_answer():
    short = clipped("a" * 100_000 + "\\boxed{7}")
    assert short.endswith("\\boxed{7}")
    assert len(short) < CHARACTERS + 50


def test_an_audits_finding_is_shown_with_its_example_as_text(run, markup):
    example = Example(problem=markup, question=markup, response=markup, payer="the verifier")
    counts = {"tried": 32, "paid": 30, "chance": 0.25, "is_finding": True, "remedy": "Mend it."}
    outcome = Outcome(task="choice", cheat="every option at once", example=example, **counts)
    page = Parsed(run_page(run, Audit(outcomes=[outcome], notes=[markup])))
    assert "Audit. Every option at once earns as much as a right answer on 30 of 32" in page.text
    assert page.text.count(markup) == Parsed(run_page(run)).text.count(markup) + 5
    assert page.tags["script"] == page.tags["img"] == 0
