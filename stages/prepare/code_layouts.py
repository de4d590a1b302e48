"""The layouts of public code data sets, read into one form of checks.

Checks have a `kind`, `tests` and a few reference `solutions`:

- `function`: each test is Python source, run after `setup`, that calls the program's `names`.
- `call`: each test holds the `input` arguments of `names[0]` and its `output`.
- `stdin`: each test holds the `input` text and the `output` text.

A `stub` is the start of a program, which a bare function body completes.
"""

import ast
import builtins
import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rlvr.stages.artifacts.problems import Prompt

Row = Mapping[str, Any]

KEPT_SOLUTIONS = 5
_PREPARING = (ast.Assign, ast.AnnAssign, ast.FunctionDef, ast.ClassDef)
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_FENCE_IT = "Give the code in one ```python block."
_STDIN = "Write a Python program that reads standard input and prints the answer."


class CodeProblem(NamedTuple):
    prompt: Prompt
    checks: dict[str, Any]
    used: frozenset[str]
    """The columns that went into the prompt and the checks."""


def read_code_problem(row: Row) -> CodeProblem | None:
    """None for a row in no code layout; ValueError for one that cannot be graded."""
    if row.get("entry_point") is not None:
        problem = _human_eval(row)
    elif row.get("test_list") is not None:
        problem = _mbpp(row)
    elif row.get("input_output") is not None:
        problem = _apps(row)
    elif _is_verl_code(row):
        problem = _verl(row)
    else:
        return None
    if not problem.checks["tests"]:
        raise ValueError("it has no tests")
    return problem._replace(used=problem.used.intersection(row))


def _human_eval(row: Row) -> CodeProblem:
    name, prompt = _text(row, "entry_point"), _prompt(row, "prompt")
    if not name.isidentifier():
        raise ValueError(f"`entry_point` is {name!r}, which is not a function's name")
    stub = prompt if isinstance(prompt, str) and _closed(prompt, name) else ""
    if stub:
        prompt = f"Complete the Python function `{name}`. {_FENCE_IT}\n\n{_fenced(stub)}"
    else:
        prompt = _ending_with(prompt, f"Name the Python function `{name}`. {_FENCE_IT}")
    setup, tests = _split_check(_parse(_text(row, "test"), "test"), name)
    solution = _text(row, "canonical_solution")
    checks = {
        "kind": "function",
        "names": [name],
        "stub": stub,
        # The tests get the prompt's helpers from the prompt: a program could redefine its own.
        "helpers": _closed(stub, name),
        "setup": setup,
        "tests": tests,
        "solutions": [solution] if solution else [],
    }
    used = frozenset({"prompt", "entry_point", "test", "canonical_solution"})
    return CodeProblem(prompt, checks, used)


def _closed(stub: str, name: str) -> str:
    """The stub as a whole module; empty if it is not the start of the function `name`."""
    if re.search(rf"^def {name}\b", stub, re.MULTILINE):
        for source in (stub, f"{stub}\n    pass\n"):
            try:
                _parse(source, "prompt")
            except ValueError:
                continue
            return source
    return ""


def _split_check(module: ast.Module, name: str) -> tuple[str, list[str]]:
    """Set-up code, and the body of `check(candidate)` cut into tests that can be counted."""
    uncalled = _uncalled_tests(module, "test")
    calls = _parse("\n".join(f"{test}()" for test in uncalled), "test").body
    for check in module.body:
        if isinstance(check, ast.FunctionDef) and check.name == "check" and check.args.args:
            break
    else:
        return "", _cut(module.body + calls, {name, *uncalled})
    alias = check.args.args[0].arg
    others = [s for s in module.body if s is not check and "check" not in _reads(s)]
    setup = "\n".join([*map(ast.unparse, others), f"{alias} = {name}"])
    # A test function that only calls `check` is not in the set-up, and adds nothing to it.
    extra = [f"{test}()" for test in uncalled if test in _binds(*others)]
    compound = (s for s in check.body if not isinstance(s, ast.Assert))
    if any(isinstance(node, ast.Return | ast.Nonlocal) for node in _nodes(compound)):
        return setup, [f"{ast.unparse(check)}\ncheck({name})", *extra]  # Only valid in a function.
    return setup, _cut(check.body, {name, alias}) + extra


def _uncalled_tests(module: ast.Module, column: str) -> list[str]:
    """The `test_*` functions that a test runner would call. Left uncalled, they always pass."""
    # A call under `if __name__ == "__main__"` never runs.
    called = _reads(*(s for s in module.body if "__name__" not in _reads(s)))
    names = []
    for node in module.body:
        if isinstance(node, ast.ClassDef) and any(map(_is_test, node.body)):
            needs_runner = node.name not in called
        elif isinstance(node, _Function) and _is_test(node) and node.name not in called:
            is_async = isinstance(node, ast.AsyncFunctionDef)
            needs_runner = is_async or bool(node.decorator_list or node.args.args)
            names.append(node.name)
        else:
            continue
        if needs_runner:
            raise ValueError(
                f"`{node.name}` in `{column}` needs unittest or pytest to run it: write plain "
                "asserts, or test functions with no arguments"
            )
    return names


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, _Function) and node.name.startswith("test")


def _cut(statements: list[ast.stmt], names: set[str]) -> list[str]:
    """Every test calls the program, so that `assert True` earns no share of the score."""
    tests: list[list[ast.stmt]] = []
    pending: list[ast.stmt] = []
    for statement in statements:
        pending.append(statement)
        only_prepares = isinstance(statement, _PREPARING)
        calls = (isinstance(node, ast.Name) and node.id in names for node in _nodes(pending))
        if not only_prepares and any(calls):
            tests.append(pending)
            pending = []
    if tests:
        tests[-1] += pending
    return ["\n".join(map(ast.unparse, test)) for test in tests]


def _mbpp(row: Row) -> CodeProblem:
    tests = [test.strip() for test in _texts(row, "test_list") if test.strip()]
    if not tests:
        raise ValueError("it has no tests")
    setup = "\n".join([*_texts(row, "test_imports"), _text(row, "test_setup_code")])
    trees = [_parse(setup, "test_setup_code"), *(_parse(test, "test_list") for test in tests)]
    whole = ast.Module([statement for tree in trees for statement in tree.body], [])
    uncalled = _uncalled_tests(whole, "test_list")
    unbound = _reads(*trees) - _binds(*trees)
    solution = _text(row, "code")
    # The reference settles whether `sum` in a test is Python's or the function that is asked for.
    defined = set(re.findall(r"^(?:def|class)\s+(\w+)", solution, re.MULTILINE))
    modules = sorted(unbound & sys.stdlib_module_names - defined - _called(*trees))
    names = sorted(unbound - set(modules) - (vars(builtins).keys() - defined))
    if not names:
        raise ValueError("its tests call no function")
    ask = f"Write it in Python and define {' and '.join(f'`{name}`' for name in names)}."
    # One example shows the signature. With all of them, a table of answers would pass.
    example = f" For example:\n\n{tests[0]}\n\n" if len(tests) > 1 else " "
    checks = {
        "kind": "function",
        "names": names,
        "setup": "".join(f"import {module}\n" for module in modules) + setup,
        "tests": [_with_calls(*pair, uncalled) for pair in zip(tests, trees[1:], strict=True)],
        "solutions": [solution] if solution else [],
    }
    prompt = _ending_with(_prompt(row, "text", "prompt", "question"), ask + example + _FENCE_IT)
    used = {"text", "prompt", "question", "code", "test_list", "test_imports", "test_setup_code"}
    return CodeProblem(prompt, checks, frozenset({*used, "challenge_test_list"}))


def _with_calls(test: str, tree: ast.Module, uncalled: list[str]) -> str:
    defined = (node.name for node in tree.body if isinstance(node, ast.FunctionDef))
    return "\n".join([test, *(f"{name}()" for name in defined if name in uncalled)])


def _apps(row: Row) -> CodeProblem:
    starter = _text(row, "starter_code").lstrip("\r\n")
    checks = _paired_cases(_json(row["input_output"] or {}, "input_output"), starter)
    checks["solutions"] = _texts(row, "solutions")[:KEPT_SOLUTIONS]
    ask = _STDIN if checks["kind"] == "stdin" else f"Write `{checks['names'][0]}` in Python."
    start = f" Start from:\n\n{_fenced(starter)}" if starter.strip() else ""
    prompt = _ending_with(_prompt(row, "question", "prompt"), f"{ask} {_FENCE_IT}{start}")
    used = frozenset({"question", "prompt", "input_output", "starter_code", "solutions"})
    return CodeProblem(prompt, checks, used)


def _paired_cases(cases: Any, starter: str) -> dict[str, Any]:
    if not isinstance(cases, dict):
        raise ValueError("its tests are not an object with `inputs` and `outputs`")
    inputs, outputs = cases.get("inputs") or [], cases.get("outputs") or []
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        raise ValueError("its tests do not have one output for each input")
    if not cases.get("fn_name"):
        pairs = zip(map(_lines, inputs), map(_lines, outputs), strict=True)
        return {"kind": "stdin", "tests": [{"input": i, "output": o} for i, o in pairs]}
    if not all(isinstance(arguments, list) for arguments in inputs):
        raise ValueError("the input of a call is not a list of arguments")
    # Most call-based rows wrap every result in a list of one.
    wrapped = all(isinstance(output, list) and len(output) == 1 for output in outputs)
    if wrapped and not re.search(r"->\s*[Ll]ist", starter):
        outputs = [output[0] for output in outputs]
    return _calls(str(cases["fn_name"]), starter, inputs, outputs)


def _calls(name: str, stub: str, inputs: list[Any], outputs: list[Any]) -> dict[str, Any]:
    tests = [{"input": i, "output": o} for i, o in zip(inputs, outputs, strict=True)]
    return {"kind": "call", "names": [name], "stub": stub, "tests": tests}


def _is_verl_code(row: Row) -> bool:
    reward = row.get("reward_model")
    if not isinstance(reward, Mapping):
        return False
    truth = reward.get("ground_truth")
    holds_cases = isinstance(truth, str) and re.match(r'\[?\{\s*"(tests|input|fn_name)', truth)
    return bool(holds_cases) or row.get("ability") == "code"


def _verl(row: Row) -> CodeProblem:
    prompt = _prompt(row, "prompt")
    text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    cases = _json(row["reward_model"].get("ground_truth") or [], "ground_truth")
    if isinstance(cases, dict) and "tests" in cases:
        cases = _json(cases["tests"] or [], "ground_truth")
    checks = _listed_cases(cases, text) if isinstance(cases, list) else _paired_cases(cases, text)
    if checks["kind"] == "call":
        checks["stub"] = _starter(text)
        if checks["names"][0] not in text:
            prompt = _ending_with(prompt, f"Name the Python function `{checks['names'][0]}`.")
    return CodeProblem(prompt, checks | {"solutions": []}, frozenset({"prompt", "reward_model"}))


def _listed_cases(cases: list[Any], text: str) -> dict[str, Any]:
    """LiveCodeBench's cases. A call has one JSON argument a line, and its name in the prompt."""
    if not all(isinstance(case, dict) and {"input", "output"} <= case.keys() for case in cases):
        raise ValueError("one of its tests has no `input` or no `output`")
    inputs, outputs = ([_lines(case[key]) for case in cases] for key in ("input", "output"))
    if not any(case.get("testtype") == "functional" for case in cases):
        return _paired_cases({"inputs": inputs, "outputs": outputs}, "")
    names = re.findall(r"def (\w+)\(", _starter(text))
    if not names:
        raise ValueError("its prompt has no starter code that names the function")
    arguments = [[_json(line, "input") for line in i.split("\n") if line.strip()] for i in inputs]
    return _calls(names[-1], "", arguments, [_json(output, "output") for output in outputs])


def _starter(text: str) -> str:
    blocks: list[str] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return next((block for block in reversed(blocks) if "def " in block), "")


def _prompt(row: Row, *columns: str) -> Prompt:
    for value in map(row.get, columns):
        if isinstance(value, str) and value.strip():
            return value
        if isinstance(value, list) and value and all(map(_is_message, value)):
            return [{"role": turn["role"], "content": turn["content"]} for turn in value]
    raise ValueError(f"it has no text in `{columns[0]}`")


def _is_message(turn: Any) -> bool:
    return isinstance(turn, Mapping) and "role" in turn and isinstance(turn.get("content"), str)


def _ending_with(prompt: Prompt, request: str) -> Prompt:
    if isinstance(prompt, str):
        return f"{prompt.rstrip()}\n\n{request}"
    return [*prompt[:-1], prompt[-1] | {"content": f"{prompt[-1]['content']}\n\n{request}"}]


def _fenced(code: str) -> str:
    return f"```python\n{code.strip()}\n```"


def _text(row: Row, column: str) -> str:
    value = row.get(column) or ""
    if not isinstance(value, str):
        raise ValueError(f"`{column}` is not text")
    return value.replace("\r\n", "\n")


def _texts(row: Row, column: str) -> list[str]:
    values = _json(row.get(column) or [], column)
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"`{column}` is not a list of texts")
    return [value.replace("\r\n", "\n") for value in values]


def _lines(value: Any) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _json(value: Any, column: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"`{column}` is not JSON (pickled tests are never read)") from error


def _parse(source: str, column: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"`{column}` is not valid Python: {error}") from error


def _nodes(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))


def _reads(*trees: ast.AST) -> set[str]:
    return {n.id for n in _nodes(trees) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def _called(*trees: ast.AST) -> set[str]:
    callees = (node.func for node in _nodes(trees) if isinstance(node, ast.Call))
    return {callee.id for callee in callees if isinstance(callee, ast.Name)}


def _binds(*trees: ast.AST) -> set[str]:
    names = set()
    for node in _nodes(trees):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef() | ast.ClassDef() | ast.ExceptHandler() if node.name:
                names.add(node.name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names
