"""One worker of many at full size, on fake tensors, which have shapes but no memory."""

import weakref
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import distributed
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rlvr.stages.policy.architecture import skeleton
from rlvr.stages.update.sharded import ShardedGroup
from support.tiny import tiny_tokenizer


class FakeFile:
    """What `safe_open` gives for a checkpoint in bf16. A weight is read when it is sliced."""

    def __init__(self, config):
        self._shapes = {name: each.shape for name, each in skeleton(config).named_parameters()}

    def keys(self):
        return self._shapes.keys()

    def get_slice(self, name):
        return FakeSlice(self._shapes[name])

    def __exit__(self, *_): ...


class FakeSlice(NamedTuple):
    shape: torch.Size

    def __getitem__(self, index):
        return torch.empty(self.shape, dtype=torch.bfloat16)[index]


class Memory(TorchDispatchMode):
    """Counts the bytes of live fake tensors. Asked for a value, they give one that passes."""

    def __init__(self):
        super().__init__()
        self._sizes, self.live, self._peak, self.paused = {}, 0, 0, False

    def take_peak(self):
        peak, self._peak = self._peak, self.live
        return peak

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # it comes back here with the local shards
        if function is torch.ops.aten.equal.default:
            return True
        if function is torch.ops.aten._local_scalar_dense.default:
            return 1e-3 if arguments[0].is_floating_point() else 1
        result = function(*arguments, **(named or {}))
        for each in tree_leaves(result):
            if isinstance(each, FakeTensor) and each.device.type != "meta" and not self.paused:
                self.count(each.untyped_storage())
        return result

    def count(self, storage):
        if id(storage) not in self._sizes:
            weakref.finalize(storage, self._forget, id(storage))
        self.live += storage.nbytes() - self._sizes.get(id(storage), 0)
        self._sizes[id(storage)], self._peak = storage.nbytes(), max(self._peak, self.live)

    def _forget(self, key):
        self.live -= self._sizes.pop(key)


@contextmanager
def fake_worker(workers, config, folder):
    """The first of so many, to which `folder` holds such a model. Yields its `Memory`."""
    config.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    (folder / "model.safetensors").touch()
    file, memory, resize = FakeFile(config), Memory(), torch.UntypedStorage.resize_

    def resized(storage, size):  # how FSDP2 frees a gathered layer
        resize(storage, size)
        memory.count(storage)

    def uncounted(*given):  # DTensor works out a result's shape on whole fake tensors
        with patch.object(memory, "paused", True):
            return propagate(*given)

    propagate = ShardingPropagator._propagate_tensor_meta_non_cached
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=workers)
    mesh = init_device_mesh("cpu", (workers,))  # it needs real tensors
    try:
        with (
            patch("rlvr.stages.update.sharded.init_device_mesh", lambda *_: mesh),
            patch("transformers.modeling_utils.safe_open", lambda *_, **__: file),
            patch.object(ShardingPropagator, propagate.__name__, uncounted),
            patch("rlvr.stages.update.trainer.HOST", torch.device("meta")),  # which is not counted
            patch.object(torch.UntypedStorage, "resize_", resized),
            patch.object(ShardedGroup, "exchange", lambda _, figures: [figures] * workers),
            FakeTensorMode(allow_non_fake_inputs=True),
            memory,
        ):
            yield memory
    finally:
        distributed.destroy_process_group()
