import shutil
import subprocess
import textwrap
from contextlib import suppress
from functools import cache

import psutil
import pytest

from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.params.sandbox import SandboxParams
from rlvr.stages.prepare.code_layouts import read_code_problem
from rlvr.stages.verify.code.grader import CodeGrader
from rlvr.stages.verify.code.sandbox.confine import has_landlock


class Problems:
    """Small problems, made through the real layouts."""

    @staticmethod
    def of(row):
        code = read_code_problem(row)
        return Problem("p", "code", code.prompt, "", code.checks)

    def asserts(self, *tests, **row):
        return self.of({"text": "Write it.", "test_list": list(tests)} | row)

    def cases(self, *pairs, **more):
        cases = {"inputs": [pair[0] for pair in pairs], "outputs": [pair[1] for pair in pairs]}
        return self.of({"question": "Write it.", "input_output": cases | more})

    def prints(self, output):
        return self.cases(("", output))


class Grader(CodeGrader):
    def verdict(self, problem, code):
        return self.grade([(problem, f"```python\n{textwrap.dedent(code)}\n```")])[0]

    def status(self, problem, code):
        return self.verdict(problem, code).status


@cache
def runs_here(launcher):
    if launcher == "landlock":
        return has_landlock()
    if launcher == "bubblewrap":
        trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        return bool(shutil.which("bwrap")) and not subprocess.run(trial, check=False).returncode
    return launcher != "auto" or runs_here("landlock") or runs_here("bubblewrap")


@pytest.fixture(scope="session")
def problems():
    return Problems()


@pytest.fixture(scope="session")
def sandbox_processes():
    """Only those of sandboxes: other tests may have servers of their own running."""

    def find(parent=None):
        found = set()
        for process in psutil.Process(parent).children(recursive=True):
            with suppress(psutil.Error):
                if any(part.endswith("sandbox/boot.py") for part in process.cmdline()):
                    found.add(process)
        return found

    return find


@pytest.fixture(scope="session")
def need():
    def need(launcher):
        if not runs_here(launcher):
            pytest.skip(f"the {launcher} launcher does not run on this machine")

    return need


@pytest.fixture(scope="session")
def open_grader(need):
    def open_grader(launcher="auto", workers=1, **settings):
        need(launcher)
        return Grader(SandboxParams(launcher=launcher, **settings), workers)

    return open_grader


@pytest.fixture(scope="module")
def grader(open_grader):
    with open_grader(workers=2) as grader:
        yield grader
