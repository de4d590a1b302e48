"""`builtin:python`: the model's program runs in the sandbox that grades code."""

from rlvr.stages.episodes.terms import Message, tool_result
from rlvr.stages.verify.code.grader import CodeGrader

NAME = "python"
MOST_CHARACTERS = 4000
"""Of a program's output. The rest is left out, since to print too much is the model's mistake."""
FAILURES = {
    "timeout": "the program ran out of time",
    "memory": "the program ran out of memory",
    "limit": "the program wrote too much",
}


def with_programs_run(message: Message, sandbox: CodeGrader, seed: int) -> Message:
    """Each call of this tool gains its result, which the episode's process puts in its place."""
    calls = [_answered(call, sandbox, seed) for call in message.get("tool_calls", ())]
    return message | {"tool_calls": calls} if calls else message


def _answered(call: Message, sandbox: CodeGrader, seed: int) -> Message:
    match call["function"]:
        case {"name": name, "arguments": {"code": str(code), **rest}} if name == NAME and not rest:
            report = sandbox.run_script(code, seed)
        case _:
            return call
    status, output = report["statuses"][0], report.get("output", "").rstrip()
    if len(output) > MOST_CHARACTERS:
        output = f"{output[:MOST_CHARACTERS]}\n[more output is left out]"
    if status == "correct":
        return call | {"answered": tool_result(NAME, output or "(nothing was printed)")}
    cause = FAILURES.get(status) or report["detail"] or "the program failed"
    printed = f"\nIt had printed:\n{output}" if output and status not in FAILURES else ""
    return call | {"answered": tool_result(NAME, cause + printed, failed=True)}
