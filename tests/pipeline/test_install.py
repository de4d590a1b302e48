"""Installing as users do, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.workspaces import command, contents

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def install(*words):
    folders = os.environ.get("PIP_FIND_LINKS", "").split()
    links = [word for folder in folders for word in ("--find-links", folder)]
    command(ROOT, "uv", "pip", "install", "-c", "constraints.txt", *links, *words)


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A repository of the source as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("origin")
    git = ["git", "--git-dir", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    command(ROOT, "git", "init", "--bare", folder)
    command(ROOT, *git, "--work-tree", ROOT, "add", "--all")
    command(ROOT, *git, "--work-tree", ROOT, "commit", "--message", "The source")
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    command(ROOT, "uv", "build", "--out-dir", folder)  # through the sdist
    return next(folder.glob("*.whl"))


def test_an_installed_rlvr_runs_in_a_folder_with_a_space_and_its_own_flows(
    prefect, wheel, first_run, tmp_path
):
    venv, workspace = tmp_path / "venv", tmp_path / "my experiments"
    command(ROOT, "uv", "venv", "--python", sys.executable, venv)
    install("--python", venv, wheel)
    for name in ("flows", "stages"):
        (workspace / name).mkdir(parents=True)
        (workspace / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    clean = {"PATH": f"{venv / 'bin'}{os.pathsep}{os.defpath}", "PYTHONPATH": None}
    where = command(workspace, "python", "-c", "import rlvr; print(rlvr.__file__)", **clean)
    assert where.stdout.startswith(str(venv))
    assert "sandbox        ok" in command(tmp_path, "rlvr", "doctor", "sandbox", **clean).stdout
    command(tmp_path, "rlvr", "init", "recipe", "--recipe", "lora", **clean)
    command(tmp_path, "rlvr", "init", workspace, **clean)
    shutil.copytree(
        first_run.workspace, workspace, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git")
    )
    shutil.rmtree(workspace / "artifacts/report")
    # Between them, these three use every library that a run needs.
    for stage in ("prepare", "train --restart", "report"):
        command(workspace, "rlvr", *stage.split(), **clean)
    output = command(workspace, "rlvr", "run", **clean).stdout
    assert re.findall(r"Running stage '(\w+)'", output) == [
        "stamp"
    ]  # the same code, the same bytes
    assert (workspace / "artifacts/report/index.html").exists()
    shutil.rmtree(venv)


def test_an_install_from_git_has_the_wheels_files(origin, wheel, tmp_path):
    for name, package in {"git": f"git+{origin.as_uri()}", "wheel": wheel}.items():
        install("--python", sys.executable, "--no-deps", "--target", tmp_path / name, package)
    assert contents(tmp_path / "git/rlvr") == contents(tmp_path / "wheel/rlvr") != {}


def test_make_run_in_a_clone_leaves_only_what_the_readme_says_to_commit(
    prefect, origin, first_run, tmp_path
):
    clone = tmp_path / "clone"
    command(tmp_path, "git", "clone", origin, clone)
    for name in ("model", ".dvc/cache"):  # DVC's run cache spares most of the stages
        shutil.copytree(first_run.workspace / name, clone / name)
    for name in ("params.yaml", "problems.jsonl", "own.py"):
        shutil.copy(first_run.workspace / name, clone)
    before = set(command(clone, "git", "status", "--short").stdout.splitlines())
    command(clone, "make", "run", f"PYTHON={sys.executable}", PATH=os.defpath, PYTHONPATH=None)
    assert (clone / "artifacts/report/index.html").exists()
    changes = set(command(clone, "git", "status", "--short").stdout.splitlines()) - before
    (advice,) = re.findall(r"`git add (.*?)`", (ROOT / "README.md").read_text())
    assert {line[3:] for line in changes} == set(advice.split())
    shutil.rmtree(clone / ".venv")


@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-manylinux_2_35"])
def test_the_pins_resolve_for_python_3_12(platform):
    options = ["--python-version", "3.12", "--python-platform", platform, "--only-binary", "torch"]
    words = ["pyproject.toml", "--all-extras", "--group", "dev", "-c", "constraints.txt", *options]
    result = command(ROOT, "uv", "pip", "compile", *words, MACOSX_DEPLOYMENT_TARGET="14.0")
    assert "\ntorch==" in result.stdout
    assert ("\nvllm==" in result.stdout) == ("linux" in platform)


def test_too_old_a_python_gets_a_plain_message(tmp_path):
    pretend = (
        "import runpy, sys; sys.version_info = (3, 9); runpy.run_path(sys.argv[1], {}, '__main__')"
    )
    script = ROOT / "scripts/build_env.py"
    result = subprocess.run([sys.executable, "-c", pretend, script], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("rlvr needs Python 3.11 or newer")
