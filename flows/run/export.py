"""`rlvr export`: a run's correct responses, and its policy with a card."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlvr.flows.run.lookup import Found, find_run, with_problems
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.terminal import say
from rlvr.stages.artifacts.atomic import replacing, write_text
from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.artifacts.samples import read_rewards
from rlvr.stages.errors import UserError
from rlvr.stages.export.card import model_card
from rlvr.stages.export.responses import chat_row, episode_row, opening
from rlvr.stages.export.row_files import SUFFIXES, Row, write_rows
from rlvr.stages.params.data import as_sources
from rlvr.stages.policy.tokenizer import load_tokenizer
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.report.published import read_run


def export_responses(
    root: Path,
    key: str | None,
    file: Path,
    ranges: Sequence[range] = (),
    per_problem: int | None = None,
    split_prompt: bool = False,
) -> None:
    if file.suffix.lower() not in SUFFIXES:
        raise UserError(f"{file} should end in {' or '.join(SUFFIXES)}.")
    if file.exists():
        raise UserError(f"{file} exists already, and is left as it is. Name a new file.")
    run = find_run(root, key)
    chosen = [
        f for f in run.iterations[::-1] if not ranges or any(f.iteration in r for r in ranges)
    ]
    rows = _rows(Spec(root), run._replace(iterations=chosen), per_problem, split_prompt)
    if not (count := write_rows(file.resolve(), rows)):
        raise UserError(f"There is no correct response in {len(chosen)} iterations of {run.title}.")
    say(f"{file}: {count:,} correct responses from {len(chosen)} iterations of {run.title}")


def _rows(spec: Spec, run: Found, per_problem: int | None, split_prompt: bool) -> Iterator[Row]:
    """Each distinct response once. One that was cut off would teach a model not to end."""
    encoder = PromptEncoder(spec.params.data, load_tokenizer(spec.base_model, without_torch=True))
    phases = [spec.params, *spec.params.later_data().values()]
    sources = [source for phase in phases for source in as_sources(phase.data.train)]
    taken: dict[str, set[str]] = defaultdict(set)
    for files, _, problems in with_problems(spec.root, run):
        rollouts, starts = files.rollouts(), {}
        for place, reward in enumerate(files.read("rewards", read_rewards)):
            id, text = rollouts["problem_id"][place], rollouts["text"][place]
            if (
                not (reward.correct and rollouts["finished"][place])
                or len(taken[id]) == per_problem
            ):
                continue
            if conversation := rollouts.conversation(place):
                row = episode_row(conversation, split_prompt)
            else:
                if id not in starts:
                    starts[id] = opening(problems.with_ids([id])[0], sources, encoder)
                row = chat_row(starts[id], text, split_prompt)
            if row and (key := digest(row if conversation else text)) not in taken[id]:
                taken[id].add(key)
                yield row | {"problem_id": id, "iteration": files.iteration}


def export_policy(root: Path, folder: Path, precision: str) -> None:
    from rlvr.stages.export.policy import convert_policy

    policy = root / "artifacts" / "policy"
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(f"{folder} exists already, and is left as it is. Name a new folder.")
    if not any(policy.glob("*.safetensors")):
        raise UserError(f"There is no policy in {policy}. Run `rlvr run` or `rlvr publish`.")
    card = model_card(read_run(root / "artifacts"), precision)
    with replacing(folder.resolve()) as partial:
        convert_policy(policy, partial, precision)
        write_text(partial / "README.md", card)
    say(f"{folder}: the policy in {precision}, with its card in README.md")
