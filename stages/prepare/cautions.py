"""What the user is told of a file once all its rows are read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rlvr.stages.prepare import columns, giveaways
from rlvr.stages.prepare.draft import Draft
from rlvr.stages.prepare.gold import as_number, as_text
from rlvr.stages.prepare.unread import unread_warnings

KINDS = ("data_source", "metadata.source_dataset", "source_dataset", "task", "task_name", "ability")
MANY_SOLUTIONS = re.compile(
    r"sudoku|queens|graph_colou?r|maze|sokoban|hanoi|rush_hour|rubik|word_ladder|jugs|countdown"
    r"|(?:game|puzzle)_?(?:of_)?24|24_?(?:game|point)|shortest_path|blocksworld|ifeval"
)
"""Tasks of Reasoning Gym and its like, whose stored answer is one of several right ones."""
OWN_VERIFIER = "If answers have to be checked and not compared, name your own verify.verifier."
COPIED, FEWEST_ROWS = 0.9, 8
"""So large a share of golds stands in its own question by design, given so many rows."""


def file_warnings(drafts: Sequence[Draft]) -> Iterator[str]:
    yield from unread_warnings(drafts)
    noted = defaultdict(list)
    for draft in drafts:
        for note in draft.notes:
            noted[note].append(draft.where)
    for note, places in noted.items():
        yield f"{places[0]}: {note} ({len(places):,} of {len(drafts):,} rows)."
    graded = [draft for draft in drafts if draft.needs_gold and not (draft.fault or draft.plays)]
    compared = [draft for draft in graded if draft.task == "math"]
    yield from _of_puzzles(compared)
    if _are_classes(compared):
        yield (
            f"{compared[0].where}: the gold in 'label' looks like the number of a class, which the "
            "prompt does not explain. Say what each number means in the source's prompt_template."
        )
    bare = [draft for draft in compared if _is_letter_of_nothing(draft)]
    if 2 * len(bare) > len(drafts):
        yield (
            f"{bare[0].where}: the gold is the letter {bare[0].answer}, but no options were found. "
            "Put them in a column `options` or in columns A, B and so on, or letter them in the "
            "source's row_template."
        )
    if doubted := [draft for draft in graded if draft.doubt]:
        yield (
            f"{doubted[0].where}: {doubted[0].doubt}. Rows with an ambiguous gold "
            f"({len(doubted):,} in this file) are graded as they are, but never trained on."
        )


def _are_classes(drafts: list[Draft]) -> bool:
    """As in GLUE, where -1 is a label that is kept secret."""
    return len(drafts) > 1 and all(
        draft.answer_column == "label"
        and draft.answer in ("-1", "0", "1", "2")
        and not (draft.source.prompt_template or draft.source.row_template)
        and not {"0", "1"} <= set(giveaways.FIGURE.findall(draft.text))
        for draft in drafts
    )


def _is_letter_of_nothing(draft: Draft) -> bool:
    is_letter = re.fullmatch(r"\(?[A-E]\)?", draft.answer)
    return bool(is_letter) and not re.search(r"\b[Bb]\b", draft.text)


def _of_puzzles(drafts: list[Draft]) -> Iterator[str]:
    if named := next((draft for draft in drafts if _puzzle(draft)), None):
        yield (
            f"{named.where}: a {_puzzle(named)} puzzle is graded by comparison with its gold, so "
            f"any other solution is wrong. {OWN_VERIFIER}"
        )
    elif _golds_are_stated(drafts):
        yield (
            f"{drafts[0].where}: nearly every gold of this file stands in its own question, so "
            f"copying it is paid. {OWN_VERIFIER}"
        )


def _puzzle(draft: Draft) -> str | None:
    kinds = (columns.lookup(draft.cells, name) for name in columns.filled(draft.cells, KINDS))
    found = (MANY_SOLUTIONS.search(columns.normal_name(as_text(kind)[:40])) for kind in kinds)
    return next((each[0] for each in found if each), None)


def _golds_are_stated(drafts: list[Draft]) -> bool:
    """A `target` is suspect in a file of any size."""
    if not drafts or (len(drafts) < FEWEST_ROWS and not _is_target(drafts[0])):
        return False
    sample = drafts[:: 1 + len(drafts) // 200]
    numeric = (draft for draft in sample if as_number(draft.answer) is not None)
    return sum(giveaways.mentions(d.text, d.answer) for d in numeric) >= COPIED * len(sample)


def _is_target(draft: Draft) -> bool:
    value = columns.lookup(draft.cells, draft.answer_column)
    return draft.answer_column == "target" or (isinstance(value, dict) and "target" in value)
