"""pyproject.toml declares what the source imports, and constraints.txt pins it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def distribution(requirement):
    """The normalised name in a requirement such as `ruamel.yaml>=0.18`."""
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def declared():
    project = PYPROJECT["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return {distribution(each) for group in groups for each in group}


def imports():
    """Each file of the source, with each package that it imports, inside functions too."""
    for file in [*ROOT.glob("flows/**/*.py"), *ROOT.glob("stages/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules = [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules = [node.module]
            else:
                continue
            for module in modules:
                yield file.relative_to(ROOT).as_posix(), module.partition(".")[0]


def test_every_import_is_declared():
    installed, known = packages_distributions(), declared()
    undeclared = {
        (file, package)
        for file, package in imports()
        if package not in {"rlvr", *sys.stdlib_module_names}
        # An extra that is not installed goes by the name of its package.
        and known.isdisjoint(map(distribution, installed.get(package, [package])))
    }
    assert undeclared == set()


def test_the_source_imports_no_test_tools():
    assert [file for file, package in imports() if package == "unittest"] == []


def test_everything_declared_is_pinned():
    wanted = declared() | set(map(distribution, PYPROJECT["dependency-groups"]["dev"]))
    pinned = set(map(distribution, (ROOT / "constraints.txt").read_text().splitlines()))
    assert wanted - pinned == set()
