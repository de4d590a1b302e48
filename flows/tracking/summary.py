"""A run in a few lines of Markdown: its figures so far, some of its samples, its result."""

import re
from pathlib import Path

from rlvr.flows.tracking.experiment import Experiment
from rlvr.stages.advantage.episode_figures import COUNTS
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.questions import Questions
from rlvr.stages.compare.tables import Table, as_markdown
from rlvr.stages.evaluate.results import read_evaluation
from rlvr.stages.evaluate.wording import flattery, with_interval
from rlvr.stages.printable import markdown_block
from rlvr.stages.report.groups import a_few, read_groups, spread
from rlvr.stages.report.samples import as_text

MEASURES = ("accuracy", "reward", "length", "truncated", "signal", "entropy")
ROWS, GROUPS, RESPONSES, WIDTH = 6, 3, 4, 100


def training_summary(experiment: Experiment, reached: int, status: str) -> str:
    """What is trained, and the figures of iterations from the first to the latest."""
    caption = (
        f"{experiment.params.title}. Run {experiment.journal.key} is {status} at iteration "
        f"{reached} of {experiment.iterations}."
    )
    shown = spread(range(1, reached + 1), ROWS)
    summaries = {n: read_json(experiment.journal.files(n).summary) for n in shown}
    names = [*MEASURES, *(COUNTS if any("turns" in each for each in summaries.values()) else ())]
    rows = []
    for iteration, figures in summaries.items():
        cells = (f"{figures[name]:.3f}" if name in figures else "-" for name in names)
        rows.append([str(iteration), *cells])
    return as_markdown(Table(caption, ["iteration", *names], rows))


def samples_summary(experiment: Experiment, iteration: int) -> str:
    groups = read_groups(experiment.journal.files(iteration), Questions(experiment.questions))
    texts = (as_text(group, WIDTH) for group in a_few(groups, GROUPS, RESPONSES))
    heading = f"Iteration {iteration}, from its hardest group to its easiest:"
    block = markdown_block("\n\n".join(texts))
    # Prefect's UI decodes these even in a block of code.
    return f"{heading}\n\n{re.sub(r'&(?=(amp|lt|gt|quot|#39);)', '&amp;', block)}"


def result_summary(evaluations: Path) -> str:
    both = [read_evaluation(evaluations / each).sets for each in ("base", "trained")]
    rows = [[name, *(with_interval(each[name].accuracy) for each in both)] for name in both[1]]
    for row, result in zip(rows, both[1].values(), strict=True):
        row[-1] += flattery(result)
    caption = "Accuracy on the eval sets, with 95% intervals"
    return as_markdown(Table(caption, ["set", "base", "trained"], rows))
