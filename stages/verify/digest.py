"""The digests of the user's code and files that decide rewards, and episodes."""

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.params.data import as_sources
from rlvr.stages.params.rollout import TURN_SETTINGS
from rlvr.stages.params.settings import Params
from rlvr.stages.params.source_names import source_names
from rlvr.stages.params.verify import UserFunction
from rlvr.stages.user_code import UserCode


def reward_digest(
    params: Params, code: UserCode, *, scored: bool = False, nearby_only: bool = False
) -> str:
    """Also the check that all of it is there.

    With `scored` it is for an evaluation: the eval sets' verifiers count too, and so does all that
    shapes a response's turns.
    """
    rewards = _of_functions(params, code, scored, nearby_only)
    turns = [environment_digest(params, code, scored=True), params.rollout.stop] if scored else []
    if not any(turns):
        return rewards
    shaping = TURN_SETTINGS if params.rollout.plays else ()
    return digest([rewards, turns, params.rollout.model_dump(include={*shaping})])


def environment_digest(params: Params, code: UserCode, *, scored: bool = False) -> str:
    """Of the environments and the tools; empty if there are none."""
    if not (named := params.environments(scored=scored)):
        return ""
    own = [each for each in named if not each.startswith("builtin:")]
    # A run's record has no sources, and so cannot tell that only they give these an effect.
    limits = [] if params.rollout.plays else [params.rollout.max_turns, params.rollout.turn_tokens]
    # It masks an opening that is too long, which no problem's fingerprint shows.
    return digest([code.digest(own), limits, params.data.max_prompt_tokens])


def _of_functions(params: Params, code: UserCode, scored: bool, nearby_only: bool) -> str:
    functions = params.verify.user_functions(params.data.verifiers(scored=scored))
    sources = code.digest([each.function for each in functions], nearby_only=nearby_only)
    files = {name: code.data_digest(name) for each in functions for name in each.files}
    # Otherwise a run's length decides no reward, and a longer run goes on from a shorter one.
    is_read = any(_reads_length(each, code) for each in functions)
    length = [params.train.epochs or params.train.iterations] if is_read else []
    names = _data_sources(params, scored) if any(f.style == "verl" for f in functions) else []
    return digest([sources, files, length, names]) if files or length or names else sources


def _data_sources(params: Params, scored: bool) -> list[list[str]]:
    """In a set of several, verl's `data_source` may be a source's name, which is in no problem."""
    sets = map(as_sources, [params.data.train, *(params.data.eval.values() if scored else ())])
    return [source_names(sources) for sources in sets if len(sources) > 1]


def _reads_length(function: UserFunction, code: UserCode) -> bool:
    sources = code.sources([function.function]).values() if function.style == "trl" else ()
    return any(b"max_steps" in source for source in sources)
