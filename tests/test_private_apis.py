"""What rlvr uses of a library that the library does not promise to keep.

Each test names the one file that uses it, and fails when an upgrade has moved it. vLLM's internals
(stages/rollout/vllm_*.py) are held by tests/with_vllm, which runs the real engine.
"""

import asyncio
import inspect
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ENDING = """
import atexit, os, threading, time
threading.Thread(target=lambda: (time.sleep(0.2), print("thread", flush=True))).start()
atexit.register(print, "atexit", flush=True)
threading._shutdown()
atexit._run_exitfuncs()
os._exit(0)
"""


def test_ray_starts_its_api_server_and_finds_its_address_where_rlvr_expects():
    """stages/worker/ray_session.py. Ray is only read: a moved name would let it call out."""
    from ray._private import node, ray_constants, services

    from rlvr.stages.worker.ray_session import ON_LOOPBACK

    call = "services.start_api_server("
    assert call in inspect.getsource(node.Node.start_api_server)
    assert inspect.getsource(node).count(call) == 1
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert "if not ray_constants.ENABLE_RAY_CLUSTER:" in inspect.getsource(
        services.get_node_ip_address
    )
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR in ON_LOOPBACK


def test_ray_is_changed_only_while_it_starts():
    from ray._private import node, ray_constants

    from rlvr.stages.worker.ray_session import ON_LOOPBACK, without_outside_calls

    def state():
        return node.Node.start_api_server, ray_constants.ENABLE_RAY_CLUSTER, dict(os.environ)

    before = state()
    with pytest.raises(ConnectionError), without_outside_calls():
        during = state()
        raise ConnectionError
    assert during[0] is not before[0]
    assert during[1:] == (False, before[2] | ON_LOOPBACK)
    assert state() == before


def test_torch_has_onednns_linear_operator():
    """stages/policy/onednn.py"""
    import torch

    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    left, right, bias = torch.randn(2, 3), torch.randn(4, 3), torch.randn(4)
    product = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    torch.testing.assert_close(product, left @ right.T + bias)


def test_torchs_cpu_attention_returns_the_logarithm_of_its_total():
    """stages/rollout/decoders.py"""
    import torch

    query, key = torch.randn(2, 1, 2, 3, 8)
    _, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(query, key, key, scale=1)
    torch.testing.assert_close(total, (query @ key.mT).logsumexp(-1))


def test_transformers_reads_its_attention_from_the_config_at_each_pass():
    """stages/policy/model.py"""
    import torch
    from transformers import AttentionInterface

    from support.tiny import tiny_model

    def attention(*_, **__):
        raise InterruptedError

    AttentionInterface.register("interrupting", attention)
    model = tiny_model()
    assert model.config._attn_implementation in ("sdpa", "eager")
    model.config._attn_implementation = "interrupting"
    with pytest.raises(InterruptedError):
        model(torch.tensor([[1, 2]]))


def test_transformers_gives_weights_their_names_in_a_checkpoint():
    """stages/policy/saving.py. tests/policy/test_families.py holds `_weight_conversions`."""
    from transformers.core_model_loading import revert_weight_conversion

    from support.tiny import tiny_model

    model = tiny_model()
    assert revert_weight_conversion(model, model.state_dict()).keys() == model.state_dict().keys()


def test_latex2sympy_converts_adjacent_factors_in_one_method():
    """stages/verify/math/parsing.py"""
    from latex2sympy2_extended.antlr_parser import PSParser
    from latex2sympy2_extended.latex2sympy2 import _Latex2Sympy

    parameters = inspect.signature(_Latex2Sympy.convert_postfix_list).parameters
    assert list(parameters) == ["self", "arr", "i"]
    assert callable(_Latex2Sympy.convert_postfix) and inspect.isclass(PSParser.AtomContext)


def test_prefects_queue_of_events_can_be_drained():
    """flows/services/prefect_server.py"""
    from prefect.events.worker import EventsWorker

    assert "timeout" in inspect.signature(EventsWorker.drain_all).parameters


def test_prefects_random_names_are_made_of_coolnames_two_lists():
    """flows/services/serve/supervision.py"""
    from prefect.utilities.names import generate_slug

    from rlvr.flows.services.serve.supervision import is_random

    assert all(is_random(generate_slug(2)) for _ in range(2000))
    assert not any(map(is_random, ["my-run", "fast-lora", "nightly", "brave otter", ""]))


def test_uvicorn_lists_a_server_for_each_socket_in_order():
    """flows/services/prefect_process.py"""
    import uvicorn

    async def app(scope, receive, send): ...

    async def listening(sockets):
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        serving = asyncio.create_task(server.serve(sockets))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
        addresses = [each.sockets[0].getsockname() for each in server.servers]
        server.should_exit = True
        await serving
        return addresses

    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    addresses = [each.getsockname() for each in sockets]
    assert asyncio.run(listening(sockets)) == addresses


def test_python_can_join_threads_and_run_exit_functions_without_exiting():
    """stages/verify/code/sandbox/candidate.py"""
    assert subprocess.check_output([sys.executable, "-S", "-c", ENDING]) == b"thread\natexit\n"


def test_python_names_the_interpreter_behind_a_virtual_environment():
    """stages/verify/code/launchers.py"""
    assert Path(sys._base_executable).resolve().is_relative_to(Path(sys.base_prefix).resolve())
