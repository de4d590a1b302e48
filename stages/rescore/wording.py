"""A rescoring for the terminal, and as a page."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rlvr.stages.artifacts.samples import Reward
from rlvr.stages.html.charts import Series, line_chart
from rlvr.stages.html.page import render_page
from rlvr.stages.printable import one_line
from rlvr.stages.report.groups import spread
from rlvr.stages.report.samples import quoted, response_lines
from rlvr.stages.rescore.parting import Example, Rescored, onset

COLUMNS = {
    "reward": ".3f",
    "new_reward": ".3f",
    "accuracy": ".3f",
    "new_accuracy": ".3f",
    "differ": ".0%",
}
HEADER = "  ".join(["iteration", *COLUMNS])
CHARTS = {
    "Reward": ["reward", "new_reward"],
    "Accuracy": ["accuracy", "new_accuracy"],
    "Share of samples that differ": ["differ"],
}
ON_THE_PAGE = 30


def row(each: Rescored) -> str:
    cells = (
        (format(each.figures[name], form) if name in each.figures else "-").rjust(len(name))
        for name, form in COLUMNS.items()
    )
    return "  ".join([f"{each.iteration:9}", *cells])


def conclusion(iterations: Sequence[Rescored], settings: Sequence[str]) -> str:
    if not any(each.example for each in iterations):
        return "The two agree on every sample."
    if not (first := onset(iterations)):
        return "The two differ, but no more in any iteration than in the first."
    # The iteration before it looks like the first, and the policy before that one drew it.
    if (at := first - 2) < 1:
        return f"The two part from iteration {first} on, which leaves nothing to branch from."
    command = f"rlvr branch --at {at} {one_line(shlex.join(settings)) or 'KEY=VALUE'}"
    return f"The two part from iteration {first} on. To go on from before that: {command}"


def examples(iterations: Sequence[Rescored], most: int) -> list[Example]:
    """From where the two part to the end."""
    first = onset(iterations) or 0
    found = [each.example for each in iterations if each.example and each.iteration >= first]
    return spread(found, most) if most > 1 else found[:most]


def example_text(example: Example, width: int) -> str:
    group, question = example.group, example.group.question
    facts = [f"iteration {group.iteration}, group {group.number}", f"problem {question.id}"]
    facts += [f"gold {question.answer}"] if question.answer else []
    lines = [one_line(" · ".join(facts)), *quoted(question.prompt, "  | ", width)]
    for response, new in example.pairs:
        line = f"  sample {new.sample}: {verdict(response.reward)}; now {verdict(new)}"
        line += f" · {response.episode.ending}" if response.episode else ""
        lines += [one_line(line), *response_lines(response, width)]
    return "\n".join(lines)


def verdict(reward: Reward) -> str:
    return f"{reward.status}, {'masked' if reward.masked else f'reward {reward.reward:.2f}'}"


def page(title: str, iterations: Sequence[Rescored], settings: Sequence[str]) -> str:
    events = {first: "They part here"} if (first := onset(iterations)) else {}
    charts = []
    for heading, names in CHARTS.items():
        curves = ({e.iteration: e.figures[n] for e in iterations if n in e.figures} for n in names)
        series = [Series(n, [*c], [*c.values()]) for n, c in zip(names, curves, strict=True)]
        charts.append(line_chart(heading, series, events=events))
    return render_page(
        Path(__file__).parent / "page.html",
        run=title,
        settings=settings,
        conclusion=conclusion(iterations, settings),
        charts=charts,
        examples=examples(iterations, ON_THE_PAGE),
        verdict=verdict,
    )
