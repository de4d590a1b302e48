"""`rlvr grade`: the verdict and the reward of each response in a file."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlvr.stages.errors import UserError

if TYPE_CHECKING:
    from rlvr.stages.artifacts.problems import Problem
    from rlvr.stages.params.verify import VerifyParams
    from rlvr.stages.prepare.layouts import Entry
    from rlvr.stages.verify.stage import Scored
    from rlvr.stages.verify.verdict import Attempt, Verdict

BATCH = 2048
NAMED_ROWS = 5
LAUNCHERS = ("auto", "landlock", "bubblewrap", "docker", "podman", "unconfined")


@click.command()
@click.argument("file")
@click.option(
    "--verifier", metavar="FILE.py:FUNCTION", help="Your own function, or builtin:arithmetic."
)
@click.option("--strict/--no-strict", default=None, help="A math answer must be in a box.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    help="Relative error allowed in a number, such as 0.01.",
)
@click.option("--opens-think", is_flag=True, help="The chat template ended in <think>.")
@click.option("--sandbox", type=click.Choice(LAUNCHERS), help="What confines programs.")
@click.option("--workers", type=click.IntRange(min=1), help="Processes; by default one a core.")
def grade(
    file: str,
    verifier: str | None,
    strict: bool | None,
    tolerance: float | None,
    opens_think: bool,
    sandbox: str | None,
    workers: int | None,
) -> None:
    """Grade each row of FILE, which holds a problem and a `response`.

    FILE is any source that `rlvr preview` reads. Prints one JSON line a row, in order. In a
    folder with params.yaml its `verify` section applies, and these options win over it.
    """
    from rlvr.stages.user_code import UserCode
    from rlvr.stages.verify.stage import add_rewards, fault_warnings
    from rlvr.stages.verify.verifier import Verifier

    params = _settings(sandbox, verifier=verifier, strict=strict)
    attempts = _attempts(file, params.is_built_in, tolerance, opens_think)
    verdicts: list[Verdict] = []
    with Verifier(params, UserCode(Path.cwd()), workers) as grader:
        while batch := list(islice(attempts, BATCH)):
            results = add_rewards(batch, grader.grade(batch), grader)
            for attempt, scored in zip(batch, results, strict=True):
                click.echo(json.dumps(_line(attempt, scored, params)))
                verdicts.append(replace(scored.verdict, extracted=None))
    for warning in fault_warnings(verdicts):
        _warn(warning)
    click.echo(_summary(verdicts), err=True)


def _settings(launcher: str | None, **options: object) -> "VerifyParams":
    from rlvr.stages.params.load import load_params
    from rlvr.stages.params.verify import VerifyParams

    path = Path("params.yaml")
    params = load_params(path).verify if path.exists() else VerifyParams()
    if launcher:
        options["sandbox"] = params.sandbox.model_copy(update={"launcher": launcher})
    return params.model_copy(update={k: value for k, value in options.items() if value is not None})


def _warn(warning: str) -> None:
    click.echo(f"warning: {warning}", err=True)


def _entries(source: str, needs_gold: bool) -> Iterator["Entry"]:
    from rlvr.stages.prepare.reading import read_entries

    faults = 0
    rows = read_entries(source, Path.cwd(), needs_gold=needs_gold, needs_prompt=False, warn=_warn)
    for entry in rows:
        if entry.fault and needs_gold:
            if entry.problem.task == "code":
                raise UserError(f"{entry.where}: {entry.fault}. Mend or remove the row.")
            faults += 1
            if faults <= NAMED_ROWS:
                _warn(f"{entry.where}: {entry.fault}.")
        yield entry
    if faults > NAMED_ROWS:
        _warn(f"{faults - NAMED_ROWS} more rows have a fault; `rlvr preview --all` shows each.")


def _attempts(
    source: str, needs_gold: bool, tolerance: float | None, opens_think: bool
) -> Iterator["Attempt"]:
    from rlvr.stages.prepare.columns import normal_name
    from rlvr.stages.verify.verdict import Attempt

    for entry in _entries(source, needs_gold):
        problem = replace(entry.problem, opens_think=opens_think or _ends_in_think(entry.problem))
        responses = [
            cell for key, cell in problem.columns.items() if normal_name(key) == "response"
        ]
        if not responses or isinstance(responses[0], list | dict):
            raise UserError(
                f"{entry.where}: there is no text to grade. Put one response in each row, "
                "in a column named `response`."
            )
        if tolerance is not None and problem.task == "math":
            problem = replace(problem, checks=problem.checks | {"tolerance": tolerance})
        yield Attempt(problem, "" if responses[0] is None else str(responses[0]))


def _ends_in_think(problem: "Problem") -> bool:
    """Beside a `question`, the column `prompt` often holds the text that the model was given."""
    from rlvr.stages.verify.think import OPEN

    texts = (problem.prompt, problem.columns.get("prompt"))
    return any(isinstance(text, str) and text.rstrip().endswith(OPEN) for text in texts)


def _line(attempt: "Attempt", scored: "Scored", params: "VerifyParams") -> dict[str, Any]:
    verdict = scored.verdict
    unknown = verdict.faulty and not verdict.correct
    return {
        "id": attempt.problem.id,
        "correct": None if unknown else verdict.correct,
        "reward": None if verdict.faulty else scored.reward(params),
        "status": verdict.status,
        "extracted": verdict.extracted,
        "parts": scored.parts,
    }


def _summary(verdicts: list["Verdict"]) -> str:
    statuses = Counter(verdict.status.partition(":")[0] for verdict in verdicts)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    return f"{len(verdicts)} rows: {counts}."
