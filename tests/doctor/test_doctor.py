"""`rlvr doctor` on this machine, and with faults planted in it. tests/with_vllm has vLLM's."""

import importlib.metadata
import re
import sys
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement

from rlvr.stages.doctor import checks, machine
from rlvr.stages.doctor.checks import CHECKS, attempt, examine
from rlvr.stages.doctor.workload import plain_settings
from rlvr.stages.errors import UserError
from rlvr.stages.policy import attention
from rlvr.stages.rollout.decoders import SharingDecoder
from rlvr.stages.verify.code import launchers
from support.fake_gpu import plant_driver
from support.reference import settings
from support.workspaces import command

ON_ANY_CPU = [
    "compiler",
    "memory",
    "gradient-fp32",
    "gradient-bf16",
    "torch-engine",
    "collectives",
    "speed",
]


def failure_of(name):
    verdict, words = attempt(name)
    assert verdict == "FAILED", words
    return words


def needed_by(*names):
    """These distributions and all that they require, but for transformers' command line."""
    found, waiting = {"typer"}, list(names)
    while waiting:
        distribution = importlib.metadata.distribution(waiting.pop())
        if distribution.name not in found:
            found.add(distribution.name)
            wanted = map(Requirement, distribution.requires or [])
            waiting += [r.name for r in wanted if not r.marker or r.marker.evaluate({"extra": ""})]
    return found - {"typer"}


@pytest.mark.slow
def test_it_passes_where_only_torch_transformers_and_peft_are_installed(tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    for distribution in map(
        importlib.metadata.distribution, needed_by("torch", "transformers", "peft")
    ):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    (site / "rlvr").symlink_to(sys.modules["rlvr"].__path__[0])
    assert not any((site / name).exists() for name in ("pydantic", "pyarrow", "prefect"))
    words = [sys._base_executable, "-m", "venv", "--without-pip", tmp_path / "bare"]
    command(tmp_path, *words)
    variables = {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    output = command(
        tmp_path, tmp_path / "bare/bin/python", "-m", "rlvr.stages.doctor", **variables
    )
    verdicts = dict(re.findall(r"^(\S+) +(ok|not tried) +\S", output.stdout, re.MULTILINE))
    assert list(verdicts) == list(CHECKS)
    assert [name for name in CHECKS if verdicts[name] == "ok"] == ON_ANY_CPU
    assert "pydantic is not installed" in output.stdout


@pytest.mark.slow
def test_the_command_names_the_faults_of_its_environment_and_fails(tmp_path):
    planted = {"CC": "/absent/cc", "GLOO_SOCKET_IFNAME": "absent0", "CUDA_VISIBLE_DEVICES": ""}
    asked = ["sandbox", "compiler", "collectives"]
    result = command(tmp_path, "rlvr", "doctor", *asked, check=False, **planted)
    compiler, collectives, sandbox, last = result.stdout.splitlines()
    assert re.match(r"compiler +FAILED .*/absent/cc does not run.*Install gcc", compiler)
    assert re.match(r"collectives +FAILED .*absent0.*Check GLOO_SOCKET_IFNAME", collectives)
    assert re.match(r"sandbox +ok ", sandbox)
    assert (result.returncode, last) == (1, "error: This machine fails: compiler, collectives.")


def test_an_old_driver_is_named_and_what_needs_it_is_not_tried(tmp_path, monkeypatch):
    plant_driver(tmp_path, monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert "needs driver 580 or newer. Upgrade the driver" in failure_of("driver")
    assert attempt("speed") == ("not tried", "torch cannot use the GPU; see the check `driver`")


def test_a_compiler_without_pythons_headers_is_named(tmp_path, monkeypatch):
    plant_driver(tmp_path, monkeypatch)
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    assert re.search(r"Python\.h.*python3-dev", failure_of("compiler"))


def test_a_lack_of_memory_is_named(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    assert "Only 1.0 GB of host memory" in failure_of("memory")


def test_a_gpu_that_another_process_fills_is_named(monkeypatch):
    monkeypatch.setattr(machine, "usable_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(machine, "capacity", lambda _: 80e9)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (20e9, 80e9))
    assert "only 20 of 80 GB free. End the other process" in failure_of("memory")


@pytest.mark.parametrize("name", ["gradient-fp32", "gradient-bf16"])
def test_a_kernel_with_a_wrong_gradient_is_named(monkeypatch, name):
    real = attention.scaled_dot_product_attention

    def without_the_queries_gradient(query, *others, **named):
        return real(query.detach() + 0 * query, *others, **named)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", without_the_queries_gradient)
    assert "With a prefix tree, it differs from the plain gradient" in failure_of(name)


def test_a_sampler_that_computes_otherwise_is_named(monkeypatch):
    advance = SharingDecoder.advance
    monkeypatch.setattr(SharingDecoder, "advance", lambda *given: 1.2 * advance(*given))
    assert "log-probs differ from the trainer's" in failure_of("torch-engine")


def test_a_machine_without_a_sandbox_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launchers, "has_landlock", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the bubblewrap package" in failure_of("sandbox")


@pytest.mark.parametrize(
    ("program", "words"),
    [("import os; os.kill(os.getpid(), 9)", "died with status -9"), ("while 1: 0", "did not end")],
)
def test_a_check_that_dies_or_hangs_is_one_finding(monkeypatch, program, words):
    monkeypatch.setattr(checks, "ALONE", program)
    monkeypatch.setattr(checks, "PATIENCE_SECONDS", 0.2 if "while" in program else 60)
    lines = []
    with pytest.raises(UserError, match="fails: driver, speed"):
        examine(["driver", "speed"], lines.append)
    assert len(lines) == 2 and all(words in line for line in lines)


def test_an_unknown_check_is_refused_with_the_list():
    with pytest.raises(UserError, match=r"There is no check gpu\. There are driver, compiler"):
        examine(["gpu"], print)


def test_its_settings_are_the_defaults():
    ours, defaults = plain_settings(), settings()
    assert ours.method == defaults.method
    for section in ("rollout", "update", "compute"):
        assert vars(getattr(ours, section)).items() <= vars(getattr(defaults, section)).items()
