"""What a release has stored must open in every later one.

Each archive is a finished two-iteration run of a model of a few hundred weights. Never change one:
a new format adds an archive, made by running this file, and a migration.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

ARCHIVES = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def workspace(request, plain_flows, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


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
    train(workspace, "go-on")
    assert "resuming at 3\n" in capsys.readouterr().out
    assert before.items() < contents(workspace / "artifacts", "*/000*.parquet").items()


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
        names = ["params.yaml", "stamps.json", "problems.jsonl", "model", "artifacts", ".rlvr/runs"]
        with tarfile.open(ARCHIVES / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
            for name in names:
                archive.add(folder / name, name)


if __name__ == "__main__":
    write_archive()
