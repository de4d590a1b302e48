"""The command line, in processes of its own."""

import shutil
import sys

import pytest

from rlvr.flows.run.scaffold import create_workspace
from rlvr.stages.errors import UserError
from support.first_run import ignoring_locks
from support.workspaces import command, heavy_imports, tiny_workspace, without_imports


def run_and_list_imports(folder, *words, **variables):
    """The result, without the import profile, and the heavy packages that were imported."""
    result = command(folder, "rlvr", *words, check=False, PYTHONPROFILEIMPORTTIME="1", **variables)
    imported, result.stdout = heavy_imports(result.stdout), without_imports(result.stdout)
    return result, imported


def test_help_lists_the_commands_and_imports_nothing_heavy(tmp_path):
    result, imported = run_and_list_imports(tmp_path, "--help")
    assert result.returncode == 0 and "advantage" in result.stdout and not imported


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("group_size: 8", "group_sise: 8", "Did you mean rollout.group_size"),
        ("group_size: 8", "group_size: 1", "must be at least 2"),
        ("problems.jsonl", "absent.jsonl", "absent.jsonl does not exist"),
        (
            "./model",
            "nobody/no-such-model",
            "nobody/no-such-model is no folder here, and with HF_HUB_OFF",
        ),
    ],
)
def test_bad_settings_are_refused_before_anything_heavy_loads(
    tmp_path, tiny_model_folder, old, new, message
):
    params = tiny_workspace(tmp_path, tiny_model_folder) / "params.yaml"
    params.write_text(params.read_text().replace(old, new))
    result, imported = run_and_list_imports(tmp_path, "train", HF_HUB_OFFLINE="1")
    assert result.returncode == 1 and not imported
    assert message in result.stdout and "Traceback" not in result.stdout


def test_a_file_that_a_users_module_leaves_open_is_written_out_at_exit(tmp_path):
    (tmp_path / "mine.py").write_text("log = open('log', 'w')\ndef f(): log.write('kept')\n")
    script = (
        "import pathlib; from rlvr.flows.services import gc_tuning\n"
        "from rlvr.stages.user_code import UserCode\n"
        "gc_tuning.collect_less(); UserCode(pathlib.Path()).function('mine.py:f')()"
    )
    command(tmp_path, sys.executable, "-c", script)
    assert (tmp_path / "log").read_text() == "kept"


def test_init_commits_its_own_files_and_leaves_the_users(tmp_path):
    (tmp_path / ".gitignore").write_text("secret.txt")
    (tmp_path / "notes.txt").write_text("mine")
    command(tmp_path, "rlvr", "init", ".", GIT_CONFIG_GLOBAL="/dev/null")
    assert command(tmp_path, "git", "status", "--short").stdout == "?? notes.txt\n"
    assert (tmp_path / ".gitignore").read_text().startswith("secret.txt\n/.rlvr/\n")
    with pytest.raises(UserError, match="exists already"):
        create_workspace(tmp_path)


def test_an_unknown_recipe_makes_no_folder(tmp_path):
    with pytest.raises(UserError, match=r"no recipe gms8k.*gsm8k"):
        create_workspace(tmp_path / "new", "gms8k")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_run_mends_a_source_archive_and_a_workspace_whose_lock_file_git_ignores(
    tmp_path, tiny_model_folder
):
    workspace = tiny_workspace(tmp_path / "workspace", tiny_model_folder)
    shutil.rmtree(workspace / ".git")
    (workspace / ".gitignore").write_text("/.rlvr/\n/artifacts/\n")
    command(workspace, "rlvr", "run", "stamp", **ignoring_locks(tmp_path))
    assert "stamps.json" in (workspace / "dvc.lock").read_text()
