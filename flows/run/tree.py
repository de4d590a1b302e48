"""`rlvr runs`: the stored runs, each branch under its trunk."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rlvr.flows.run.lookup import journals_folder
from rlvr.flows.run.record import Record, identity_in, own_key, read_records
from rlvr.stages.artifacts.atomic import read_json
from rlvr.stages.artifacts.journal import Journal, numbered
from rlvr.stages.compare.tables import Table
from rlvr.stages.errors import UserError
from rlvr.stages.evaluate.results import RESULTS, Evaluation
from rlvr.stages.params.changes import CHANGES
from rlvr.stages.params.identity import Identity
from rlvr.stages.printable import one_line

RECENT = 5
PICKED = " (picked the best)"
HEADER = ["run", "iterations", "accuracy", "held out", "disk", "settings"]
CAPTION = (
    f"* is the workspace's run. Accuracy is that of the last {RECENT} iterations' own samples; "
    "disk is what a run adds to those above it."
)


class Node(NamedTuple):
    journal: Journal
    record: Record
    identity: Identity

    def descends_from(self, other: "Node") -> bool:
        return other.identity.key in self.identity.ancestry[:-1]


def stored_runs(folder: Path) -> list[Node]:
    """The most recently used first."""
    return [Node(journal, record, identity_in(record)) for journal, record in read_records(folder)]


def tree_table(root: Path) -> Table:
    folder = journals_folder(root)
    nodes = stored_runs(folder)[::-1]
    nodes.sort(key=lambda node: list(node.identity.phases))
    if not nodes:
        raise UserError(f"There are no runs in {folder}. `rlvr run` starts one.")
    own, counted, rows = own_key(root / ".rlvr"), set[int](), []
    for depth, node, parent in _walk(nodes, None, 0):
        journal = node.journal
        name = f"{'  ' * depth}{'* ' if journal.key == own else '- '}{journal.key}"
        figures = [str(journal.reached()), _accuracy(journal), _held_out(journal)]
        told = _changes(node, parent) if parent else _origin(node, nodes[0])
        rows.append([name, *figures, _size(_added_bytes(journal, counted)), one_line(told)])
    return Table(CAPTION, HEADER, rows)


def _walk(
    nodes: Sequence[Node], parent: Node | None, depth: int
) -> Iterator[tuple[int, Node, Node | None]]:
    for node in nodes:
        trunks = filter(node.descends_from, nodes)
        if max(trunks, key=lambda each: len(each.identity.phases), default=None) is parent:
            yield depth, node, parent
            yield from _walk(nodes, node, depth + 1)


def _changes(node: Node, parent: Node | None) -> str:
    shared = max(parent.identity.phases) if parent else 0
    return "; ".join(
        str(each) for each in node.identity.params.train.changes if each.after > shared
    )


def _origin(node: Node, first: Node) -> str:
    """What tells a trunk from the first of the list."""
    params, written = node.identity.params, node.record["experiment"]
    told = ("algorithm", "advantage.hadw.enabled", "seed", CHANGES)
    others = [key for key in node.identity.differences(first.identity) if key not in told]
    facts = [params.variant, f"seed {params.seed}", *(f"{k}={written.get(k)}" for k in others)]
    return "; ".join(filter(None, [", ".join(facts), _changes(node, None)]))


def _accuracy(journal: Journal) -> str:
    recent = range(journal.reached(), 0, -1)[:RECENT]
    summaries = (read_json(journal.files(n).summary) for n in recent)
    values = [summary["accuracy"] for summary in summaries if "accuracy" in summary]
    return f"{fmean(values):.3f}" if values else "-"


def _held_out(journal: Journal) -> str:
    """By its latest evaluation."""
    last = journal.reached()
    files = {
        int(each.name): each / RESULTS for each in numbered(journal.folder / "evaluations", last)
    }
    files |= {int(each.stem): each for each in numbered(journal.folder / "results", last)}
    with suppress(UserError, ValueError):
        latest = max(files)
        evaluation = Evaluation.model_validate(read_json(files[latest]))
        scores = [
            f"{name} {each.accuracy.value:.3f}" + (PICKED if each.picked_the_best else "")
            for name, each in evaluation.sets.items()
        ]
        return f"{', '.join(scores)} at {evaluation.iteration or latest}" if scores else "-"
    return "-"


def _added_bytes(journal: Journal, counted: set[int]) -> int:
    """A file that several journals link to counts for the first."""
    added = 0
    for file in journal.folder.rglob("*"):
        with suppress(FileNotFoundError):  # a run in training replaces files
            if file.is_file() and (facts := file.stat()).st_ino not in counted:
                counted.add(facts.st_ino)
                added += facts.st_size
    return added


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
