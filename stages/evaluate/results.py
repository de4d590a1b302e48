"""An evaluation as it is stored.

results.json                the figures of every set
rollouts/SET.parquet        the samples, a group per problem
rewards/SET.parquet         their verdicts
"""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, ValidationError

from rlvr.stages.advantage.episode_figures import COUNTS, TURN_LIMITS
from rlvr.stages.artifacts.atomic import DamagedError, read_json, write_json
from rlvr.stages.artifacts.tables import read_table
from rlvr.stages.evaluate.estimates import Estimate, estimate
from rlvr.stages.params.section import omitted_at

RESULTS = "results.json"
BY_SOURCE = "data source"
"""Among the splits of a set of several sources. Not `source`, which many files have as a column."""


class Slice(BaseModel):
    """The problems that share one value of a column."""

    value: str
    problems: int
    accuracy: Estimate


class SetResult(BaseModel):
    problems: int
    total: int
    """The published set's size, before `data.eval_limit` and before rows were left out."""
    samples: int
    temperature: float
    max_tokens: int
    top_p: float = omitted_at(1.0)
    top_k: int | None = omitted_at(None)
    accuracy: Estimate
    pass_at: dict[int, Estimate]
    majority: Estimate | None
    """Over all samples; None where there are no answers to compare, as with code."""
    score: float
    """The mean task score, which differs from accuracy only with partial credit."""
    length: float
    truncated: float
    turns: float | None = omitted_at(None)
    """This and the next two are means per episode. A set with no episode has none of them."""
    tool_calls: float | None = omitted_at(None)
    tool_errors: float | None = omitted_at(None)
    stop_reasons: dict[str, int] = omitted_at({})
    """In a set with episodes, how many samples ended each way."""
    stopped_at_max_turns: float | None = omitted_at(None)
    """This and the next are parts of `truncated`."""
    stopped_at_turn_tokens: float | None = omitted_at(None)
    self_correction: float
    no_verdict: int
    statuses: dict[str, int]
    splits: dict[str, list[Slice]]
    picked_the_best: bool = omitted_at(False)
    """The policy was chosen for its accuracy on this set, which that figure therefore flatters."""

    @property
    def coverage(self) -> str:
        return f"{self.problems:,} of {self.total:,}"

    @property
    def sources(self) -> list[Slice]:
        return self.splits.get(BY_SOURCE, [])

    def estimates(self) -> dict[str, Estimate]:
        named = {"accuracy": self.accuracy}
        named |= {f"pass@{k}": self.pass_at[k] for k in sorted(self.pass_at)}
        return named | ({f"maj@{self.samples}": self.majority} if self.majority else {})

    def headline(self) -> dict[str, float]:
        values = {name: each.value for name, each in self.estimates().items()}
        plain = {"length", "truncated", *COUNTS, "problems", "total", "picked_the_best"}
        return values | self.model_dump(include=plain)

    def metrics(self) -> dict[str, float]:
        """Every figure but the splits by a column, by a flat name."""
        bounds = {"accuracy_low": self.accuracy.low, "accuracy_high": self.accuracy.high}
        plain = {"score", "self_correction", "no_verdict", *TURN_LIMITS.values()}
        others = self.model_dump(include=plain)
        sources = {f"source/{each.value}/accuracy": each.accuracy.value for each in self.sources}
        return self.headline() | bounds | others | sources


class Evaluation(BaseModel):
    fingerprint: str
    """Of the sets and the settings, not of the policy: equal ones can be compared."""
    format_1_fingerprint: str | None = None
    """What an evaluation of format 1 has as its `fingerprint` under the same conditions."""
    model: str | None = None
    """In a base model's evaluation, that model's commit or digest."""
    iteration: int | None = omitted_at(None)
    """For the best policy of a run, the iteration that made it."""
    sets: dict[str, SetResult]

    def is_comparable(self, other: "Evaluation") -> bool:
        ours, theirs = self.fingerprint, other.fingerprint
        return ours in (theirs, other.format_1_fingerprint) or theirs == self.format_1_fingerprint


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    write_json(folder / RESULTS, evaluation.model_dump(mode="json"))


def read_evaluation(folder: Path) -> Evaluation:
    try:
        return Evaluation.model_validate(read_json(folder / RESULTS))
    except ValidationError as error:
        raise DamagedError(folder / RESULTS, "it lacks the expected figures") from error


def samples_file(folder: Path, table: str, name: str) -> Path:
    return folder / table / f"{name}.parquet"


def problem_scores(folder: Path) -> dict[str, dict[str, float]]:
    """Set name -> problem id -> the share of its samples that are correct."""
    return {name: _set_scores(folder, name) for name in read_evaluation(folder).sets}


def accuracy_changes(before: Path, after: Path) -> dict[str, Estimate]:
    """For each set, the change in accuracy, paired by problem."""
    old = problem_scores(before)
    return {
        name: estimate([score - old[name][id] for id, score in scores.items()], lowest=-1.0)
        for name, scores in problem_scores(after).items()
    }


def _set_scores(folder: Path, name: str) -> dict[str, float]:
    rollouts, _ = read_table(samples_file(folder, "rollouts", name), ["problem_id"])
    rewards, _ = read_table(samples_file(folder, "rewards", name))
    ids, correct = rollouts["problem_id"].to_pylist(), rewards["correct"].to_pylist()
    verdicts = defaultdict(list)
    for id, is_correct in zip(ids, correct, strict=True):
        verdicts[id].append(is_correct)
    return {id: fmean(each) for id, each in verdicts.items()}
