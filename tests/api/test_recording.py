"""A function passed as an object is recorded by its source, or refused with the reason."""

import ast
import asyncio
import importlib
import linecache
import subprocess
import sys
import typing
from textwrap import dedent

import pytest

from rlvr.flows.api.recording.module import recorded
from rlvr.stages.errors import UserError

HELPERS = """
import math
SCALE, UNUSED = 3, object()
def _root(x):
    return math.sqrt(x)
def scaled(x):
    return SCALE * _root(x)
"""


@pytest.fixture
def cell(monkeypatch, tmp_path):
    """Runs text as IPython does: statement by statement, with the source only in `linecache`."""
    (tmp_path / "my_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "__main__"}

    def run(text):
        text, file = dedent(text), f"<cell {len(linecache.cache)}>"
        monkeypatch.setitem(linecache.cache, file, (0, None, text.splitlines(True), file))
        for statement in ast.parse(text).body:
            exec(compile(ast.Module([statement], []), file, "exec"), names)
        return names.get("f")

    yield run
    sys.modules.pop("my_helpers", None)


def revived(function):
    name, text = recorded(function)
    exec(text, names := {"__name__": "recorded"})
    return names[name]


def test_a_tool_keeps_what_its_hints_name(cell):
    tool = cell("from typing import Literal\ndef f(unit: Literal['m', 'km']): return unit")
    assert "import Literal" not in recorded(tool)[1]
    exec(recorded(tool, with_hints=True)[1], names := {})
    assert typing.get_type_hints(names["f"]) == {"unit": typing.Literal["m", "km"]}


SOUND = {
    "imports, helpers and constants": """
        import math, os.path as paths, numpy as np
        from collections import Counter
        from random import Random
        LIMITS = {"low": (1,), "high": [float("inf"), None, b"x", {3, 1}], 2: range(3)}
        def half(x): return x / 2 + len(Counter("aab"))
        def f(x):
            return half(x), math.pi, paths.basename("a/b"), np.exp(0), LIMITS, Random(1).random()
    """,
    "values that have no literal": """
        import re, numpy, fractions, pathlib
        from numpy import exp, float32
        VALUES = [re.compile("a+", re.I), numpy.float32(0.1), fractions.Fraction(1, 3), 1j]
        PLACE = pathlib.Path("a/b")
        def f(x): return [(type(each), each) for each in VALUES], PLACE, exp(float32(x))
    """,
    "a closure over constants and functions": """
        def make(scale, inner):
            def f(x):
                text = '''a
                b'''
                return scale * inner(x), text
            return f
        def double(x): return 2 * x
        f = make(0.5, double)
    """,
    "defaults as they were when it was defined": """
        EPS = 1
        def f(x, é="é", eps=EPS, *, more=max(
                EPS, 5), plain=1e-3): return x + eps + more + plain + EPS
        EPS = 100
    """,
    "annotations that name what is gone": """
        class Inputs: pass
        def f(x: Inputs) -> Inputs:
            y: Inputs = x
            return y
    """,
    "recursion, aliases and a table of functions": """
        def even(n): return n == 0 or TABLE["odd"](n - 1)
        def odd(n): return n != 0 and also_even(n - 1)
        TABLE, also_even = {"odd": odd, "even": even}, even
        def f(x): return [TABLE[name](x) for name in TABLE]
    """,
    "decorators": """
        import functools
        STEP = 2
        def plus(function):
            @functools.wraps(function)
            def wrapper(x): return function(x) + STEP
            return wrapper
        def twice(function):
            def again(x): return 2 * function(x)
            return again
        @twice
        def bare(x): return x
        @plus
        @functools.lru_cache(maxsize=STEP)
        def f(x): return bare(x)
    """,
    "a partial": """
        from functools import partial
        def power(x, by): return x**by
        f = partial(power, by=3)
    """,
    "state that it makes itself": """
        _cache = None
        def f(x):
            global _cache, _calls
            _cache, _calls = _cache or [x], 1
            return _cache
    """,
    "the user's module": """
        import my_helpers
        from my_helpers import scaled as other
        def f(x): return my_helpers.scaled(x) + my_helpers.SCALE + other(x)
    """,
}


@pytest.mark.parametrize("case", SOUND)
def test_the_recorded_function_gives_what_the_object_gives(cell, case):
    function = cell(SOUND[case])
    assert "import my_helpers" not in recorded(function)[1]
    assert revived(function)(4) == function(4)


def test_it_keeps_comments_marks_and_async_and_nothing_unused(cell):
    function = cell("""
        import json, math
        SECRET = "unused"
        async def f(x):
            # why
            return math.floor(x)
        f.uses = ["entropy"]
    """)
    text = recorded(function)[1]
    assert "# why" in text and "json" not in text and "unused" not in text
    assert asyncio.run(revived(function)(1.5)) == 1 and revived(function).uses == ["entropy"]
    cached = cell("import functools\n@functools.cache\ndef f(x): pass\nf.uses = ['entropy']")
    assert revived(cached).uses == ["entropy"]


def test_the_same_function_gives_the_same_bytes_in_a_cell_and_a_script_and_an_edit_others(
    cell, tmp_path
):
    source = dedent("""
        import xml.dom.minidom, math
        from my_helpers import scaled
        WORDS = {"one", "two", "three", "four"}
        def f(x):
            return math.floor(scaled(x)), len(WORDS), xml.dom.minidom.parseString("<a/>").nodeType
    """)
    _, text = recorded(cell(source))
    record = "from rlvr.flows.api.recording.module import recorded\nprint(recorded(f)[1], end='')"
    (tmp_path / "script.py").write_text(f"\n\n{source}{record}")
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == text
    alone = subprocess.check_output([sys.executable, "-I", "-c", f"{text}print(f(4))"], text=True)
    assert alone == "(6, 4, 9)\n"
    assert recorded(cell("WORDS.add('five')"))[1] != text


def test_a_librarys_function_is_imported_and_not_copied():
    from statistics import fmean

    assert recorded(fmean)[1].endswith("\nfrom statistics import fmean\n")


def test_a_function_of_a_test_is_recorded_although_pytest_rewrote_it():
    def checked(x):
        assert x > 0
        return x

    assert revived(checked)(2) == 2


def test_a_module_that_was_edited_is_refused_until_it_is_reloaded(cell, tmp_path):
    function = cell("from my_helpers import scaled as f")
    before = recorded(function)
    (tmp_path / "my_helpers.py").write_text(f"# moved down\n{HELPERS}")
    assert recorded(function) == before
    (tmp_path / "my_helpers.py").write_text(HELPERS.replace("SCALE * ", "1 + SCALE * "))
    with pytest.raises(UserError, match="has changed since scaled was defined"):
        recorded(function)
    assert revived(importlib.reload(sys.modules["my_helpers"]).scaled)(4) == 7


REFUSED = {
    "f = lambda x: x": "a lambda has no source",
    "g = lambda x: x\ndef f(x): return g(x)": "a lambda has no source",
    "import io\nlog = io.StringIO()\ndef f(x): log.write(x)": r"uses log.*live object \(StringIO",
    "def make(o):\n def f(x): return o\n return f\nf = make([object()])": "uses o.*live object",
    "def f(x, o=object()): pass": "a default of f is a live object",
    "class A:\n def __call__(self): pass\nf = A()": r"it is a live object \(A\)",
    "class A:\n def m(self): pass\nf = A().m": r"it is a live object \(method\)",
    "class A: pass\ndef f(x): return A()": "uses A, which is a class of your own",
    "exec('def f(x): pass')": "no source for f",
    "def f(x): return later(x)": "uses later, which is not defined",
    "def f(x): return globals()[x]": "uses globals",
    "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n return f\nf = make()": "nonlocal",
    "import functools\ndef g(x): pass\nf = functools.cache(g)": "wrapped after its `def`",
    "def f(x):\n import my_helpers": "imports your module my_helpers in its body",
    "import my_helpers\ndef f(x): return vars(my_helpers)": "other than by a name",
    "from my_helpers import scaled\nSCALE = 4\ndef f(x): scaled(SCALE)": "two things named SCALE",
    "ROWS = ['x' * 1000] * 10**6\ndef f(x): return ROWS": "uses ROWS, which is too large",
    "A = []\nA.append(A)\ndef f(x): return A": "holds itself",
}


@pytest.mark.parametrize("text", REFUSED)
def test_what_cannot_be_recorded_is_refused_with_the_reason(cell, text):
    with pytest.raises(UserError, match=REFUSED[text]):
        recorded(cell(text))
