"""Tiny workspaces, and ways to run them in this process or as a user would."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from rlvr.flows.run.scaffold import create_workspace
from rlvr.stages.params.load import edit_params
from support.tiny import write_tiny_problems

TINY = {
    "model.name": "./model",
    "data.train": "problems.jsonl",
    "data.holdout": 4,
    "rollout.engine": "torch",
    "rollout.prompts": 4,
    "rollout.group_size": 8,
    "rollout.max_tokens": 4,
    "verify.truncated": "grade",
    "update.learning_rate": 3e-3,
    "train.iterations": 3,
    "train.checkpoint_every": 2,
    "compute.device": "cpu",
}
HEAVY = {
    *("torch", "transformers", "prefect", "mlflow", "datasets"),
    *("sympy", "sklearn", "vllm", "ray", "dvc"),
}
OWN_SERVER = {"PREFECT_API_URL": None, "PREFECT_HOME": None, "RLVR_PREFECT_LOG": None}
"""Variables under which a command starts a Prefect server, as it does for a user."""


def nested(settings):
    """{"a.b": 1} as {"a": {"b": 1}}."""
    tree = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    return tree


def configure(workspace, settings):
    edit_params(workspace / "params.yaml", nested(settings))


def tiny_workspace(folder, model, settings=None):
    create_workspace(folder)
    shutil.copytree(model, folder / "model")
    write_tiny_problems(folder / "problems.jsonl")
    configure(folder, TINY | (settings or {}))
    return folder


def train_here(workspace):
    """prepare and train, in this process. Needs the fixture `prefect` or `plain_flows`."""
    from support.flows import prepare, train

    prepare(workspace)
    train(workspace)
    return workspace


def environment(**changes):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    merged = os.environ | {"PATH": path} | changes
    return {name: value for name, value in merged.items() if value is not None}


def command(workspace, *words, check=True, **variables):
    """Run `rlvr`, `dvc` or `git` there. The result's `stdout` holds both streams."""
    result = subprocess.run(
        [str(word) for word in words],
        cwd=workspace,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def contents(folder, pattern="**/*"):
    """Every file's bytes, by its relative name."""
    files = sorted(path for path in Path(folder).glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def heavy_imports(output):
    """The heavy packages that output under PYTHONPROFILEIMPORTTIME shows one process loading."""
    modules = set(re.findall(r"^import time:.*\| +(\S+)$", output, re.MULTILINE))
    # A package that was only looked for has no submodules.
    return HEAVY & modules & {name.partition(".")[0] for name in modules if "." in name}


def without_imports(output):
    return re.sub(r"(?m)^import time:.*\n", "", output)
