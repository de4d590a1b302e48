"""Finding a run to look at, finished or not, without disturbing it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rlvr.flows.run.record import Record, identity_in, own_key, read_records
from rlvr.flows.run.spec import Spec
from rlvr.flows.tracking.in_progress import under_way
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.journal import Journal
from rlvr.stages.artifacts.layout import IterationFiles, PilotFiles
from rlvr.stages.artifacts.problems import ProblemSet, training_sets
from rlvr.stages.artifacts.tables import is_current, read_header
from rlvr.stages.errors import UserError
from rlvr.stages.params.changes import CHANGES
from rlvr.stages.params.load import load_params
from rlvr.stages.params.settings import Params
from rlvr.stages.printable import one_line

PILOT = "pilot"


class Found(NamedTuple):
    title: str
    iterations: list[IterationFiles]
    """Those that have graded samples."""
    questions: Path | None
    journal: Journal | None = None
    base: Path | None = None
    """The base model's evaluation, which only a run in training tells."""
    record: Record | None = None


class Iteration(NamedTuple):
    files: IterationFiles
    params: Params
    """Those of training that were in force."""
    problems: ProblemSet


def journals_folder(root: Path) -> Path:
    return root / Path(load_params(root / "params.yaml").train.journal).expanduser()


def with_problems(root: Path, run: Found) -> Iterator[Iteration]:
    """A journal keeps only prompts and gold answers, so the rest comes from artifacts/problems."""
    identity = identity_in(run.record) if run.record else Spec(root).identity
    stored = training_sets(root / "artifacts" / "problems" / "train.parquet")
    by_content = {read_header(file)["fingerprint"]: file for file in stored}
    phases = [identity.at(files.iteration) for files in run.iterations]
    if any(phase.problems not in by_content for phase in phases):
        raise UserError(
            f"artifacts/problems no longer holds the problems of {run.title}. Put its data and "
            "model back in params.yaml, and run `rlvr run prepare`."
        )
    read = lru_cache(maxsize=1)(ProblemSet)
    for files, phase in zip(run.iterations, phases, strict=True):
        yield Iteration(files, phase.params, read(by_content[phase.problems]))


def find_run(root: Path, key: str | None) -> Found:
    """By the start of its key. Else the one in training, the workspace's own, or the latest."""
    state, artifacts, folder = root / ".rlvr", root / "artifacts", journals_folder(root)
    training = {Path(each["journal"]): each for each in under_way(state) if "journal" in each}
    runs = dict(read_records(folder))
    with suppress(UserError):  # which is all that a clone has
        runs[Journal(artifacts)] = read_json(artifacts / "checkpoint" / "run.json")
    own = own_key(state) or runs.get(Journal(artifacts), {}).get("key")
    ranked = sorted(runs, key=lambda each: (each.folder not in training, runs[each]["key"] != own))
    chosen = next((each for each in ranked if runs[each]["key"].startswith(key or "")), None)
    if chosen:
        base = training.get(chosen.folder, {}).get("base")
        found = _found(chosen, runs[chosen], artifacts)
        return found._replace(base=Path(base)) if base else found
    pilot = PilotFiles(artifacts / PILOT)
    if key in (None, PILOT) and pilot.draws("rewards"):
        return Found("the pilot", [pilot], artifacts / "problems" / "train.parquet")
    if not runs or key == PILOT:
        raise UserError("There are no samples yet. `rlvr run advantage` draws the first.")
    first = runs[ranked[0]]
    titles = dict.fromkeys(_title(runs[each]) + _apart(runs[each], first) for each in ranked)
    raise UserError("\n  ".join([f"There is no run {key!r}. There are:", *titles]))


def _found(stored: Journal, record: Record, artifacts: Path) -> Found:
    files = map(stored.files, range(1, stored.reached() + 3))  # a lag grades one further
    graded = [each for each in files if each.draws("rewards")]
    places = (stored.questions, artifacts / "problems" / "train.parquet")
    inputs = record["experiment"]
    questions = next((each for each in places if is_current(each, inputs["data.train"])), None)
    journal = stored if stored.record.exists() else None
    return Found(_title(record), graded, questions, journal, record=record)


def _title(record: Record) -> str:
    params = identity_in(record).params
    changes = "".join(f"; {one_line(str(change))}" for change in params.train.changes)
    return f"run {record['key']}: {params.variant}, seed {params.seed}{changes}"


def _apart(record: Record, first: Record) -> str:
    """What else tells it from the first of a list."""
    told = ("algorithm", "advantage.hadw.enabled", "seed", CHANGES)
    ours, theirs = record["experiment"], first["experiment"]
    differing = [key for key in ours if key not in told and ours[key] != theirs.get(key)]
    return "".join(f", {key}={ours[key]!r:.30}" for key in differing[:3])
