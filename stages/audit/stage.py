"""Problems and a verifier in, an audit out."""

import random
from collections.abc import Sequence
from pathlib import Path

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.audit.result import Audit
from rlvr.stages.audit.trial import Trial
from rlvr.stages.errors import UserError
from rlvr.stages.params.rollout import sets_the_task
from rlvr.stages.params.settings import Params
from rlvr.stages.prepare.reading import read_entries
from rlvr.stages.prepare.screening import Screened
from rlvr.stages.user_code import UserCode
from rlvr.stages.verify.digest import reward_digest
from rlvr.stages.verify.verifier import Verifier

SAMPLE = 256
SPARING = (32, 128)
"""The sizes of sample where a response costs a sandbox or a call of the user's function."""
NOT_PLAYED = "Problems with an environment of yours are not audited: an audit plays no episode."


def sample_places(count: int) -> list[int]:
    """The same whatever the run's seed, and in no order: files are often sorted."""
    return random.Random(0).sample(range(count), min(count, SAMPLE))


def audit_problems(
    problems: Sequence[Problem], verifier: Verifier, environment: str | None = None
) -> Audit:
    """By task and by verifier, since each has a key and a form of answer of its own.

    `environment` is for the problems that have none of their own.
    """
    sample = [each for each in problems if not sets_the_task(each.environment or environment)]
    audit = Audit(notes=[NOT_PLAYED] if len(sample) < len(problems) else [])
    kinds = [(problem.task, verifier.name_for(problem)) for problem in sample]
    for kind in sorted(set(kinds)):
        problems = [problem for problem, its in zip(sample, kinds, strict=True) if its == kind]
        trial = Trial(problems, verifier)
        is_costly = kind[0] == "code" or verifier.params.rewards or not trial.is_built_in
        audit.outcomes += trial.run(SPARING if is_costly else [SAMPLE])
        audit.notes += trial.notes()
        audit.responses += len(trial.statuses)
    return audit


def audit_sources(params: Params, root: Path) -> Audit:
    """With no stage run before it, and nothing written."""
    code = UserCode(root)
    reward_digest(params, code)  # refuses a misspelt name before the data is read
    with Verifier(params.verify, code, steps=params.train.iterations) as verifier:
        sample = _sample(params, code, verifier)
        return audit_problems(sample, verifier, params.rollout.environment)


def _sample(params: Params, code: UserCode, verifier: Verifier) -> list[Problem]:
    """Of `data.train`, screened as far as `prepare` can without a tokenizer."""
    needs_gold, plays = verifier.params.is_built_in, params.rollout.sets_the_task
    rows = read_entries(params.data.train, code.root, needs_gold=needs_gold, plays=plays, code=code)
    train = Screened("train", rows)
    train.drop_unusable_and_repeated()
    train.drop("ambiguous", [entry.doubt for entry in train.entries])
    train.entries = [train.entries[place] for place in sample_places(len(train.entries))]
    reasons = iter(verifier.check_problems([e.problem for e in train.entries if not e.plays]))
    train.drop("ungradable", [None if entry.plays else next(reasons) for entry in train.entries])
    if not train.entries:
        raise UserError("\n".join(["No problem is left in data.train.", *train.warnings()]))
    return [entry.problem for entry in train.entries]
