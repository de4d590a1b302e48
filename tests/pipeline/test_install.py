"""Installing as users do, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.tiny import write_tiny_problems
from support.workspaces import TINY, command, configure

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")


def make_tiny(workspace, model):
    shutil.copytree(model, workspace / "model")
    write_tiny_problems(workspace / "problems.jsonl")
    configure(workspace, TINY | {"train.iterations": 2})


def install(venv, *packages):
    folders = os.environ.get("PIP_FIND_LINKS", "").split()
    links = [word for folder in folders for word in ("--find-links", folder)]
    options = ["--python", venv, "--compile-bytecode", "-c", "constraints.txt", *links]
    command(ROOT, "uv", "pip", "install", *options, *packages)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "venv"
    command(ROOT, "uv", "venv", "--python", sys.executable, folder)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=needs_git)])
def test_an_installed_rlvr_runs_in_a_folder_with_a_space_and_its_own_flows(
    prefect, venv, tiny_model_folder, tmp_path, source
):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        command(ROOT, "uv", "build", "--out-dir", tmp_path)  # through the sdist
        (package,) = tmp_path.glob("*.whl")
    install(venv, "--reinstall-package", "rlvr", package)
    workspace = tmp_path / "my experiments"
    for name in ("flows", "stages"):
        (workspace / name).mkdir(parents=True)
        (workspace / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    clean = {"PATH": f"{venv / 'bin'}{os.pathsep}{os.defpath}", "PYTHONPATH": None}
    where = command(workspace, "python", "-c", "import rlvr; print(rlvr.__file__)", **clean)
    assert where.stdout.startswith(str(venv))
    command(tmp_path, "rlvr", "init", "recipe", "--recipe", "lora", **clean)
    command(tmp_path, "rlvr", "init", workspace, **clean)
    make_tiny(workspace, tiny_model_folder)
    command(workspace, "dvc", "repro", **clean)
    assert (workspace / "artifacts/report/index.html").exists()


@needs_git
def test_make_run_works_from_a_source_archive(prefect, tiny_model_folder, tmp_path):
    command(ROOT, "git", "archive", "--prefix", "rlvr/", "--output", tmp_path / "rlvr.tar", "HEAD")
    command(tmp_path, "tar", "xf", "rlvr.tar")
    source = tmp_path / "rlvr"
    make_tiny(source, tiny_model_folder)
    command(source, "make", "run", f"PYTHON={sys.executable}", PATH=os.defpath, PYTHONPATH=None)
    assert (source / "artifacts/report/index.html").exists()
    shutil.rmtree(source / ".venv")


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
