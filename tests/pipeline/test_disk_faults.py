"""A read-only folder and a full disk: real ones, mounted by bubblewrap."""

import errno
import re
import shutil
import sqlite3

import pytest

from rlvr.flows.services.faults import explain
from rlvr.stages.artifacts import folders
from rlvr.stages.artifacts.atomic import write_text
from rlvr.stages.errors import UserError
from support.first_run import ENDLESS
from support.flows import train
from support.workspaces import OWN_SERVER, command, configure, contents, tiny_workspace

FILL_IN_MID_RUN = """
cp -a "$0/." .
{
  until ls .rlvr/runs/*/summaries/0005.json; do sleep 0.05; done
  cat /dev/zero >filler
} >/dev/null 2>&1 &
rlvr run
status=$?
kill $! 2>/dev/null
rm filler && cp -a . "$1"
exit $status
"""


def mounted(folder, mounts, *words):
    """Without its capabilities, root is bound by permissions too."""
    if not shutil.which("bwrap"):
        pytest.skip("there is no bubblewrap on PATH")
    options = ["--dev-bind", "/", "/", *mounts, "--cap-drop", "ALL", "--chdir", folder]
    return command(folder, "bwrap", *options, *words, check=False, **OWN_SERVER)


def assert_one_line(result, cause):
    assert result.returncode == 1 and result.stdout.count("\n") == 1, result.stdout
    assert result.stdout.startswith("error: ") and re.search(cause, result.stdout)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_model_folder):
    return tiny_workspace(tmp_path_factory.mktemp("workspace"), tiny_model_folder)


@pytest.mark.parametrize("words", ["run", "train", "compare grpo tic", "serve", "init new"])
def test_a_read_only_folder_gets_one_line(workspace, words):
    result = mounted(workspace, ["--ro-bind", workspace, workspace], "rlvr", *words.split())
    assert_one_line(result, "Read-only file system")


@pytest.mark.parametrize(("folder", "words"), [(".", "stamp"), (".rlvr", "run")])
def test_a_folder_without_permission_gets_one_line(workspace, tmp_path, folder, words):
    copy = shutil.copytree(workspace, tmp_path / "copy")
    (copy / folder).mkdir(exist_ok=True)
    (copy / folder).chmod(0o555)
    assert_one_line(mounted(copy, [], "rlvr", words), "Permission denied")


@pytest.mark.parametrize("words", ["run", "train", "init new"])
def test_a_disk_that_is_full_from_the_start_gets_one_line(workspace, tmp_path, words):
    script = f'cp -a "$0/." .; cat /dev/zero >filler 2>/dev/null; rlvr {words}'
    result = mounted(
        tmp_path, ["--size", 2**22, "--tmpfs", tmp_path], "sh", "-c", script, workspace
    )
    assert_one_line(result, "No space left|disk is full")


@pytest.mark.slow
def test_a_disk_that_fills_up_in_mid_run_gets_one_line_and_the_run_goes_on_later(
    plain_flows, finished_workspace, tmp_path
):
    configure(finished_workspace, ENDLESS)
    disk, freed = tmp_path / "disk", tmp_path / "freed"
    disk.mkdir()
    script = ["sh", "-c", FILL_IN_MID_RUN, finished_workspace, freed]
    result = mounted(disk, ["--size", 2**25, "--tmpfs", disk], *script)
    assert result.returncode != 0 and "Traceback" not in result.stdout, result.stdout
    errors = re.findall(r"(?m)^error: .*", result.stdout)
    assert len(errors) == 1 and "Free some space" in errors[0], result.stdout
    for place in (freed, finished_workspace):
        configure(place, {"train.iterations": 8})
        train(place)
    assert contents(freed / "artifacts") == contents(finished_workspace / "artifacts")


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_pinned", {})
    (tmp_path / "root").mkdir()
    folders.pin_root(tmp_path / "root")
    return tmp_path / "root"


@pytest.mark.parametrize("replaced", [False, True])
def test_nothing_is_written_where_a_workspace_used_to_be(pinned, tmp_path, replaced):
    write_text(pinned / "a/b/before", "")
    pinned.rename(tmp_path / "moved")
    if replaced:
        pinned.mkdir()
    with pytest.raises(UserError, match="was moved or deleted"):
        write_text(pinned / "a/b/after", "")
    assert pinned.exists() == replaced and not list(pinned.glob("*"))
    assert "was moved" in explain(sqlite3.OperationalError("unable to open database file"))


@pytest.mark.parametrize("has_file", [False, True])
def test_folders_that_a_library_made_at_the_old_place_go_but_no_file_does(
    pinned, tmp_path, has_file
):
    pinned.rename(tmp_path / "moved")
    (pinned / "runs/checkpoints").mkdir(parents=True)
    if has_file:
        (pinned / "runs/mine").touch()
    folders.remove_remade_roots()
    assert (pinned / "runs/checkpoints").exists() == pinned.exists() == has_file


def test_a_bug_in_a_sound_workspace_keeps_its_traceback(pinned):
    assert explain(KeyError("a bug")) is None
    assert explain(FileNotFoundError(errno.ENOENT, "No such file", "a bug")) is None
