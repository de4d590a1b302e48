"""The prepare stage: sources in, one parquet file of tokenised problems per set out."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlvr.stages.artifacts.atomic import FORMAT, replacing, write_text
from rlvr.stages.artifacts.problems import Problem, later_set, write_problems
from rlvr.stages.errors import UserError
from rlvr.stages.params.data import (
    HOLDOUT,
    DataParams,
    SourceSpec,
    as_sources,
    source_weights,
    sources_digest,
)
from rlvr.stages.params.source_names import source_names
from rlvr.stages.prepare import limits
from rlvr.stages.prepare.layouts import Entry
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.prepare.reading import EVAL_SPLITS, read_entries
from rlvr.stages.prepare.rows import Warn
from rlvr.stages.prepare.screening import Screened
from rlvr.stages.prepare.sources import resolve_benchmark
from rlvr.stages.user_code import UserCode

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Check = Callable[[Sequence[Problem]], list[str | None]]
"""Per problem, None or the reason that it cannot be graded."""
Read = Callable[..., Iterator[Entry]]
"""`read_entries`, with the workspace and its code filled in."""
LEFT_OUT = "left_out.jsonl"
MAY_CHANGE = {"name", "weight", "limit", "verifier", "environment"}
"""A source with other values of these is still the one that gave up its `holdout`."""


class Later(NamedTuple):
    """Training data that a change brings in, with the verifier of that time."""

    after: int
    source: SourceSpec
    check: Check
    needs_gold: bool
    plays: bool = False


def prepare(
    data: DataParams,
    tokenizer: "PreTrainedTokenizerBase",
    check: Check,
    root: Path,
    out: Path,
    *,
    needs_gold: bool = True,
    plays: bool = False,
    later: Sequence[Later] = (),
    code: UserCode | None = None,
) -> list[str]:
    """Replace the folder `out` by `train.parquet`, a file per eval set and later set, and LEFT_OUT.

    Returns lines for the terminal.
    """
    warnings: list[str] = []
    warn = warnings.append
    encoder = _encoder(data, tokenizer, warn)
    read = partial(
        read_entries, root=root, code=code, needs_gold=needs_gold, plays=plays, warn=warn
    )
    train = Screened("train", read(data.train, pooled_holdout=data.pooled_holdout()))
    evals = [_read_eval(name, spec, read) for name, spec in data.eval.items()]
    # Every row of an eval set is kept out of training, also one that is not evaluated here.
    published = [
        entry for one in evals for entry in one.entries if entry.problem.prompt or entry.variant
    ]
    for one in evals:
        one.drop_unusable_and_repeated()
    _screen(train, published)
    _tokenise_and_check([train, *evals], encoder, check, data.pooled_holdout())
    sequels = {each.after: _read_later(each, data, read, published, encoder) for each in later}
    warnings += encoder.warnings()
    _require_problems(train, warnings)
    held = _held_out(train, data, root)
    holdout = [_split_off(train, held)] if held else []
    _cut_to_limits([train, *evals], encoder, check)
    for each in later:
        sequels[each.after].drop_copies_of(held)
        _cut_to_limits([sequels[each.after]], encoder, each.check)
    evals = holdout + evals
    sets = [train, *evals, *sequels.values()]
    for one in sets:
        _require_problems(one, warnings)
        warnings += one.warnings()

    with replacing(out) as folder:
        problems = [entry.problem for entry in _with_unique_ids(train.entries)]
        write_problems(folder / "train.parquet", problems, weights := _weights(data.train, train))
        lines = [f"train: {len(problems):,} problems", *_source_lines(train, weights)]
        lines += _write_later(later, sequels, problems, folder / "train.parquet")
        for one in evals:
            lines.append(_write_eval(one, data.eval_limit, folder / f"{one.name}.parquet"))
        left_out = [{"format": FORMAT, **row._asdict()} for one in sets for row in one.left_out]
        write_text(folder / LEFT_OUT, "".join(f"{json.dumps(row)}\n" for row in left_out))
    if left_out:
        listing = f"{out.parent.name}/{out.name}/{LEFT_OUT}"
        lines.append(f"Each row that was left out is listed in {listing}.")
    return [*(f"warning: {warning}" for warning in warnings), *lines]


def prepare_eval_set(
    name: str,
    spec: SourceSpec,
    data: DataParams,
    tokenizer: "PreTrainedTokenizerBase",
    check: Check,
    root: Path,
    path: Path,
    *,
    needs_gold: bool = True,
    plays: bool = False,
    code: UserCode | None = None,
) -> list[str]:
    """Write one eval set to `path`, as `prepare` would; return lines for the terminal."""
    warnings: list[str] = []
    read = partial(
        read_entries, root=root, code=code, needs_gold=needs_gold, plays=plays, warn=warnings.append
    )
    one = _read_eval(name, spec, read)
    one.drop_unusable_and_repeated()
    encoder = _encoder(data, tokenizer, warnings.append)
    _cut_to_limits([one], encoder, check)
    warnings += encoder.warnings()
    _require_problems(one, warnings)
    line = _write_eval(one, data.eval_limit, path)
    return [*(f"warning: {warning}" for warning in warnings + one.warnings()), line]


def _encoder(data: DataParams, tokenizer: "PreTrainedTokenizerBase", warn: Warn) -> PromptEncoder:
    encoder = PromptEncoder(data, tokenizer)
    for name in encoder.unused_options():
        warn(f"data.chat_options.{name} has no effect: no chat template in use mentions it.")
    return encoder


def _read_eval(name: str, spec: SourceSpec, read: Read) -> Screened:
    if any(source.holdout for source in as_sources(spec)):
        raise UserError(
            f"The eval set {name} has a `holdout`, which is for the sources of data.train: it "
            f"moves their problems to the set `{HOLDOUT}`. To score fewer, set data.eval_limit."
        )
    if source_weights(spec):
        raise UserError(
            f"The eval set {name} has a `weight`, which is for the sources of data.train: every "
            "problem of an eval set counts once. To score fewer of a source, give it a `limit`."
        )
    return Screened(name, read(spec, splits=EVAL_SPLITS))


def _screen(train: Screened, evaluated: list[Entry]) -> None:
    train.drop_unusable_and_repeated()
    train.drop("ambiguous", [entry.doubt for entry in train.entries])
    train.drop_copies_of(evaluated)


def _read_later(
    later: Later, data: DataParams, read: Read, evaluated: list[Entry], encoder: PromptEncoder
) -> Screened:
    first = [source.model_dump(exclude=MAY_CHANGE) for source in data.sources_held_out()]
    for source in as_sources(later.source):
        if source.holdout and source.model_dump(exclude=MAY_CHANGE) not in first:
            raise UserError(
                f"{source.path} has a `holdout` in the change after {later.after}, but the eval "
                "sets are those that the run began with. Name its held-out rows in data.eval."
            )
    entries = read(
        later.source,
        needs_gold=later.needs_gold,
        plays=later.plays,
        pooled_holdout=data.pooled_holdout(),
    )
    train = Screened(f"train after {later.after}", entries)
    _screen(train, evaluated)
    _tokenise_and_check([train], encoder, later.check)
    return train


def _write_later(
    later: Sequence[Later], sequels: dict[int, Screened], first: list[Problem], train: Path
) -> list[str]:
    """An id that an earlier set has for another problem gets a suffix."""
    known, lines = {problem.id: (problem.prompt, problem.answer) for problem in first}, []
    for after, source, *_ in later:
        one, problems = sequels[after], []
        for entry in _with_unique_ids(one.entries):
            problem, asked = entry.problem, (entry.problem.prompt, entry.problem.answer)
            is_free = known.setdefault(problem.id, asked) == asked
            problems.append(problem if is_free else replace(problem, id=f"{problem.id}@{after}"))
        weights = _weights(source, one)
        write_problems(later_set(train, after), problems, weights, source=sources_digest(source))
        lines += [f"{one.name}: {len(problems):,} problems", *_source_lines(one, weights)]
    return lines


def _weights(spec: SourceSpec, one: Screened) -> dict[str, float]:
    weights = dict(zip(source_names(as_sources(spec)), source_weights(spec), strict=False))
    left = limits.by_source(one.entries)
    if empty := [name for name in weights if name not in left]:
        cause = f"No problem of the source {empty[0]} is left in {one.name}, so the weights cannot "
        raise UserError("\n".join([f"{cause}be met. Mend or remove it.", *one.warnings()]))
    return weights


def _source_lines(one: Screened, weights: dict[str, float]) -> list[str]:
    sizes = {name: len(own) for name, own in limits.by_source(one.entries).items() if name}
    total = sum(weights.values())
    shares = {name: f", {weight / total:.0%} of the draws" for name, weight in weights.items()}
    return [f"  {name}: {size:,} problems{shares.get(name, '')}" for name, size in sizes.items()]


def _tokenise_and_check(
    sets: list[Screened], encoder: PromptEncoder, check: Check, pooled_holdout: int = 0
) -> None:
    """Of a source with a `limit`, only so many that enough of them pass."""
    for attempt in count():
        parts = [one.untried(pooled_holdout, margin=2**attempt) for one in sets]
        if not any(part.entries for part in parts):
            return
        for part in parts:
            part.tokenise(encoder)
        reasons = iter(check([e.problem for part in parts for e in part.entries if not e.plays]))
        for one, part in zip(sets, parts, strict=True):
            part.drop("ungradable", [None if e.plays else next(reasons) for e in part.entries])
            one.settle(part)


def _cut_to_limits(sets: list[Screened], encoder: PromptEncoder, check: Check) -> None:
    """Others stand in for the problems that were left out as copies of held-out ones."""
    _tokenise_and_check(sets, encoder, check)
    for one in sets:
        one.entries = limits.within_limits(one.entries)


def _held_out(train: Screened, data: DataParams, root: Path) -> list[Entry]:
    held = _take(train.entries, data.pooled_holdout(), "data.holdout", "data.train")
    for source in data.sources_held_out():
        resolved = resolve_benchmark(source, root)
        own = [entry for entry in train.entries if entry.source == resolved]
        held += _take(own, source.holdout or 0, "a source's holdout", source.path)
    return held


def _take(entries: list[Entry], count: int, setting: str, origin: str) -> list[Entry]:
    if count >= len(entries):
        otherwise = ", or name a set in data.eval" if setting == "data.holdout" else ""
        raise UserError(
            f"{setting} is {count}, but {origin} has only {len(entries)} usable problems. "
            f"Lower {setting}{otherwise}."
        )
    return limits.lowest_hashes(entries, count)


def _split_off(train: Screened, held: list[Entry]) -> Screened:
    keys = {entry.key for entry in held}
    holdout = Screened(HOLDOUT, (entry for entry in train.entries if entry.key in keys))
    train.entries = [entry for entry in train.entries if entry.key not in keys]
    train.drop_copies_of(holdout.entries)
    return holdout


def _require_problems(one: Screened, warnings: list[str]) -> None:
    """The warnings so far may hold the cause, such as a column that was not read."""
    if not one.entries:
        lines = [f"No problem is left in {one.name}.", *one.warnings(), *warnings]
        raise UserError("\n".join(lines))


def _write_eval(one: Screened, limit: int | None, path: Path) -> str:
    entries = limits.lowest_hashes(_with_unique_ids(one.entries), limit)
    write_problems(path, [entry.problem for entry in entries], name=one.name, total=one.distinct)
    share = f" of {one.distinct:,}" if len(entries) < one.distinct else ""
    return f"{one.name}: {len(entries):,}{share} problems"


def _with_unique_ids(entries: list[Entry]) -> list[Entry]:
    """Mixed sources often all count from 0. The prompts differ, so their hashes tell them apart."""
    uses = Counter(entry.problem.id for entry in entries)
    return [
        entry.changed(id=f"{entry.problem.id}#{entry.key}") if uses[entry.problem.id] > 1 else entry
        for entry in entries
    ]
