"""An environment reads the whole row, so rows with one prompt may be different problems."""

from collections import Counter, defaultdict
from dataclasses import replace

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.prepare.layouts import Entry

BY_ANSWER = "answer "
"""Opens the variant of a row whose answer says which problem it is, as a hidden word does."""


def told_apart(entries: list[Entry]) -> list[Entry]:
    """Of one file."""
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.key].append(entry)
    variants = {key: iter(_variants(group, len(entries))) for key, group in groups.items()}
    return [replace(entry, variant=next(variants[entry.key])) for entry in entries]


def _variants(group: list[Entry], rows: int) -> list[str]:
    answers = [entry.problem.answer for entry in group]
    is_repeated = all(answers) and len(set(answers)) == 1 and 2 * len(group) <= rows
    if group[0].problem.prompt and (len(group) == 1 or is_repeated):
        return [""] * len(group)
    if all(answers) and 2 * len(set(answers)) > len(group):
        return [BY_ANSWER + answer for answer in answers]
    variants, seen = [], Counter[str]()
    for problem in (entry.problem for entry in group):
        cells = digest([problem.answer or problem.id, problem.columns])
        # With no answer even equal rows count, since each group gets another seed.
        seen[cells] += not problem.answer
        variants.append(f"{cells} {seen[cells]}")
    return variants
