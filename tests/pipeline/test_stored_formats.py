"""What a release has stored must open in every later one.

Each format-N archive is a finished two-iteration run of a model of a few hundred weights. Never
change one: a new format adds an archive, made by running this file.

format-1-unfinished is a whole workspace whose `dvc repro` was killed in iteration 4 of 5, after a
checkpoint at 2. It has dynamic sampling, the kalman anchor, its own verify.timeout, an evaluation
at every iteration, and a reward that imports a file which format 1 did not stamp.

format-1-tracked is a finished run and a comparison of two trials, with their MLflow store.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

ARCHIVES = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(ARCHIVES.glob("format-?.tar.xz")), ids=lambda path: path.name)
def workspace(request, plain_flows, tmp_path):
    return unpacked(request.param, tmp_path)


def unpacked(path, folder):
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_the_present_format_has_an_archive():
    from rlvr.stages.artifacts.atomic import FORMAT

    assert (ARCHIVES / f"format-{FORMAT}.tar.xz").exists()


def test_a_stored_run_reports_replays_and_continues(workspace, capsys):
    import torch
    from safetensors.torch import load_file

    from rlvr.flows.report import report
    from rlvr.flows.run.upkeep import replay_policy
    from support.flows import train
    from support.workspaces import configure, contents

    report(workspace)
    replay_policy(workspace, 2, workspace / "replayed")
    base, stored, replayed = (
        load_file(workspace / folder / "model.safetensors")
        for folder in ("model", "artifacts/policy", "replayed")
    )
    # Close, not equal: the archive comes from another processor.
    torch.testing.assert_close(replayed, stored, atol=3e-4, rtol=0)
    assert max((stored[name] - base[name]).abs().max() for name in base) > 3e-3
    before = contents(workspace / "artifacts", "*/000*.parquet")
    configure(workspace, {"train.iterations": 3})
    train(workspace)
    assert "resuming at 3\n" in capsys.readouterr().out
    assert before.items() < contents(workspace / "artifacts", "*/000*.parquet").items()


def test_a_finished_run_is_published_again_as_it_is_with_no_work(workspace, work):
    from rlvr.flows.report import report
    from rlvr.stages.report.published import read_run
    from support.workspaces import contents, train_here

    patterns = ("*/000*", "policy/*", "evaluation/**/*", "curves.csv")
    before = [contents(workspace / "artifacts", pattern) for pattern in patterns]
    report(train_here(workspace))
    assert work == [] and len(list(workspace.glob(".rlvr/runs/*/"))) == 1
    assert [contents(workspace / "artifacts", pattern) for pattern in patterns] == before
    assert read_run(workspace / "artifacts").last == 2


@pytest.mark.slow
def test_an_unfinished_workspace_of_format_1_goes_on_under_its_own_dvc_yaml(
    forked_stages, tmp_path
):
    from rlvr.stages.report.published import read_run
    from support.workspaces import command, contents

    workspace = unpacked(ARCHIVES / "format-1-unfinished.tar.xz", tmp_path)
    (journal,) = workspace.glob(".rlvr/runs/*/")
    settings = contents(workspace, "*.yaml")
    stored = contents(journal, "*/000*.parquet") | contents(journal, "evaluations/**/*")
    assert "rollouts/0004.parquet" in stored and "rollouts/0005.parquet" not in stored
    output = command(workspace, "rlvr", "run").stdout
    assert "resuming at 3; iterations up to 3 replay" in output and "afresh" not in output
    assert stored.items() < contents(journal).items() and contents(workspace, "*.yaml") == settings
    run = read_run(workspace / "artifacts")
    assert list(run.evaluations) == [0, 1, 2, 3, 4, 5] and run.record["key"] == journal.name
    assert [change["iteration"] for change in run.record["changes"]] == [3]
    command(workspace, "rlvr", "replay", "--to", 5, "--out", "replayed")
    assert (workspace / "replayed/model.safetensors").exists()


@pytest.mark.parametrize("cause", ["software", "user"])
def test_other_problems_start_a_run_of_format_1_afresh_only_if_the_user_changed_the_data(
    tmp_path, cause
):
    from rlvr.flows.run.rereading import trace_lineage
    from rlvr.flows.run.resume import open_journal
    from rlvr.flows.run.spec import Spec
    from rlvr.stages.artifacts.problems import write_problems
    from rlvr.stages.errors import UserError
    from support.workspaces import configure

    workspace = unpacked(ARCHIVES / "format-1-unfinished.tar.xz", tmp_path)
    if cause == "user":
        configure(workspace, {"data.holdout": 5})
    trace_lineage(Spec(workspace))
    write_problems(
        workspace / "artifacts/problems/train.parquet", Spec(workspace).train_problems.all()[1:]
    )
    spec = Spec(workspace)
    if cause == "user":
        assert "data.train" in open_journal(spec, spec.journal)
    else:
        with pytest.raises(UserError, match="trained on other problems"):
            open_journal(spec, spec.journal)


def test_of_two_journals_that_differ_in_a_limit_the_workspaces_own_goes_on(tmp_path):
    from rlvr.flows.run.spec import Spec

    workspace = unpacked(ARCHIVES / "format-1-unfinished.tar.xz", tmp_path)
    (own,) = workspace.glob(".rlvr/runs/*/")
    other = shutil.copytree(own, own.with_name("abandoned"))
    record = json.loads((own / "run.json").read_text()) | {"key": other.name}
    record["experiment"]["verify.timeout"] = 0.1
    (other / "run.json").write_text(json.dumps(record))
    shutil.copy(other / "summaries/0003.json", other / "summaries/0004.json")
    assert Spec(workspace).journal.folder == own


def write_archive():
    sys.path.append(str(Path(__file__).parents[1]))
    from rlvr.stages.artifacts.atomic import FORMAT
    from support.tiny import save_tiny_model
    from support.workspaces import command, tiny_workspace

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 2}
    with tempfile.TemporaryDirectory() as scratch:
        model = save_tiny_model(Path(scratch, "model"), **sizes)
        changes = {"train.iterations": 2, "update.kl": 0.05, "evaluate.every": 2}
        folder = tiny_workspace(Path(scratch, "workspace"), model, changes)
        command(folder, "rlvr", "run", "evaluate")
        names = ["params.yaml", "dvc.yaml", "stamps.json", "problems.jsonl", "model", "artifacts"]
        with tarfile.open(ARCHIVES / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
            for name in [*names, ".rlvr/runs"]:
                archive.add(folder / name, name)


if __name__ == "__main__":
    write_archive()
