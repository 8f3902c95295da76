"""A GPU for machines that have none.

Tensors stay in the CPU's memory, but those that were sent to `cuda` say so when asked, which switches on the CUDA
branches of snaketune and of its libraries. A host tensor that meets one of them is an error, as on a real GPU, and
read-backs and shapes are counted. A CUDA graph repeats the recorded operations on the recorded tensors. CUDA's kernels,
streams, allocator and NCCL are not simulated.
"""

import os
import traceback
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from snaketune.hardware.gpus import Gpu

aten = torch.ops.aten
GPU, HOST = torch.device("cuda", 0), torch.device("cpu")
CARDS = [Gpu(f"GPU-{name}", "stand-in", False, 16 << 30, 9.0, "580.65") for name in ("aaaa", "abbb", "cccc", "dddd")]

# Their result, or its shape, depends on values that the host has to wait for.
_READING_BACK = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.bincount}
# CUDA builds a plan for each shape of these.
_PLANNED = {"conv1d", "stft", "scaled_dot_product_attention"}
_TAKING_HOST_INDICES = {"__getitem__", "__setitem__"}
_CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_gpu(value):
    return _is_dense(value) and getattr(_storage(value), "is_on_gpu", False)


def _storage(tensor):
    """A sharded tensor is where its shard is."""
    return getattr(tensor, "_local_tensor", tensor).untyped_storage()


def _is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _put_on_gpu(result):
    for value in filter(_is_dense, tree_leaves(result)):
        _storage(value).is_on_gpu = True
    return result


def _names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).split(":")[0] == "cuda"


class StandInGpu(ExitStack):
    def __init__(self, has_bf16=True, memory_bytes=16 << 30):
        super().__init__()
        self._has_bf16, self.memory_bytes = has_bf16, memory_bytes
        self.read_backs = []
        """For each, the line that caused it."""
        self.shapes = defaultdict(set)
        """Of the first input, by operation."""
        self.casts = []
        """The shapes of the tensors whose type was changed."""
        self.recording = None
        self.memory_fraction = 1.0

    def note_read_back(self):
        if self.recording:
            raise RuntimeError("called a synchronizing CUDA operation")
        inner = (__file__, torch.__path__[0])
        frame = next(frame for frame in reversed(traceback.extract_stack()) if not frame.filename.startswith(inner))
        self.read_backs.append(f"{frame.filename}:{frame.lineno}")

    def __enter__(self):
        super().__enter__()
        import transformers.modeling_utils  # noqa: F401 (it asks the real torch while it is imported)

        answers = {
            "is_available": True,
            "current_device": 0,
            "device_count": 1,
            "get_device_name": "stand-in GPU",
            "get_device_capability": (9, 0) if self._has_bf16 else (7, 5),
            "get_arch_list": ["sm_75", "sm_80", "sm_90"],
            "is_bf16_supported": self._has_bf16,
            "mem_get_info": (self.memory_bytes, self.memory_bytes),
            "is_current_stream_capturing": False,
            **dict.fromkeys(["memory_allocated", "memory_reserved", "max_memory_allocated"], 0),
            **dict.fromkeys(["set_device", "empty_cache", "synchronize", "_lazy_init", "manual_seed"]),
            **dict.fromkeys(["set_stream", "set_sync_debug_mode", "default_stream", "reset_peak_memory_stats"]),
        }
        for name, answer in answers.items():
            self.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        for name in ("Stream", "Event", "stream", "current_stream"):  # for FSDP
            self.enter_context(patch.object(torch.cuda, name, getattr(torch.cpu, name)))
        # A class, since modules that torch imports later name it in annotations.
        graph = type("CUDAGraph", (_Graph,), {"__init__": partialmethod(_Graph.__init__, self)})
        self.enter_context(patch.object(torch.cuda, "CUDAGraph", graph))
        self.enter_context(patch.object(torch.cuda, "set_per_process_memory_fraction", self._limit))
        self.enter_context(patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor))
        group = torch._C._group_tensors_by_device_and_dtype
        self.enter_context(patch.object(torch._C, group.__name__, partial(_grouped_by_stand_in, group)))
        self.enter_context(patch.object(dist, "new_group", partial(_over_gloo, dist.new_group)))
        for name in ("is_autocast_enabled", "get_autocast_dtype"):
            self.enter_context(patch.object(torch, name, partial(_of_the_cpu, getattr(torch, name))))
        self.enter_context(patch.object(torch.autocast, "__init__", _starting_on_the_cpu(torch.autocast.__init__)))
        self.enter_context(_Operations(self))
        self.enter_context(_Calls(self))
        return self

    @property
    def allowed_bytes(self):
        return self.memory_bytes * self.memory_fraction

    def _limit(self, fraction, _device):
        self.memory_fraction = fraction


class _Graph:
    """As on a GPU, recording leaves no trace in the tensors or the generator, and a replay runs none of the Python."""

    def __init__(self, gpu):
        self._gpu, self._operations, self._before = gpu, [], []

    def pool(self):
        return None

    def capture_begin(self, **_):
        self._random, self._gpu.recording = torch.get_rng_state(), self

    def run_and_note(self, func, args, kwargs):
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                changed = filter(_is_dense, tree_leaves(given.get(argument.name)))
                self._before += [(tensor.data, tensor.data.clone()) for tensor in changed]
        result = func(*args, **kwargs)
        # Autograd would copy a gradient that something else refers to, so these are aliases.
        self._operations.append((func, *tree_map_only(_is_dense, lambda tensor: tensor.data, (args, kwargs, result))))
        return result

    def capture_end(self):
        self._gpu.recording = None
        with _unobserved():
            for tensor, values in reversed(self._before):
                tensor.copy_(values)
        self._before.clear()
        torch.set_rng_state(self._random)

    def replay(self):
        with _unobserved():
            for func, args, kwargs, result in self._operations:
                if func.namespace == "aten" and not func.is_view and torch.Tag.inplace_view not in func.tags:
                    for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                        if _is_dense(old) and old.data_ptr() != new.data_ptr():
                            old.copy_(new)


@contextmanager
def _unobserved():
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


def machine_with_gpus(folder, have_bf16=(True, True), memory_bytes=16 << 30, driver="580.65", before_work=""):
    """The environment in which commands find these cards, and their ranks each get a stand-in, `gpu`."""
    cards = [f"GPU-stand-in-{os.getpid()}-{index}" for index in range(len(have_bf16))]
    start = f"""
import runpy

def start(module):
    global gpu
    if module.endswith(".worker") and "CUDA_VISIBLE_DEVICES" in os.environ:
        sys.path.append({str(Path(__file__).parents[1])!r})
        from tests.stand_in_gpu import StandInGpu
        card = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[int(os.environ.get("LOCAL_RANK", 0))]
        gpu = StandInGpu({dict(zip(cards, have_bf16, strict=True))}[card], {memory_bytes}).__enter__()
        exec({before_work!r}, globals())

def in_a_fork(module, run=runpy.run_module, **options):
    start(module)
    return run(module, **options)

runpy.run_module = in_a_fork
start(sys.orig_argv[sys.orig_argv.index("-m") + 1] if "-m" in sys.orig_argv else "")
"""
    environment = starting_with(folder, start)
    # A build for the CPU alone is taken to have no GPU.
    (folder / "torch-0.dist-info").mkdir()
    (folder / "torch-0.dist-info/METADATA").write_text(f"Name: torch\nVersion: {torch.__version__.split('+')[0]}\n")
    (folder / "torch").mkdir()
    (folder / "torch/version.py").write_text("cuda = '13.0'\n")
    rows = "\n".join(f"{card}, stand-in, N/A, {memory_bytes >> 20}, 9.0, {driver}, Default" for card in cards)
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{rows}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    return environment | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def starting_with(folder, code):
    """The environment in which each new Python first runs `code`."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(f"import os, sys\n{code}")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def _starting_on_the_cpu(start_autocast):
    def start(self, device_type, *arguments, **options):
        start_autocast(self, "cpu", *arguments, **options)

    return start


def _of_the_cpu(ask, device_type="cpu"):
    return ask("cpu")


def _grouped_by_stand_in(group, *arguments):
    """The optimizers ask this, in C++, where their tensors are."""
    groups = group(*arguments).items()
    return {(GPU if is_on_gpu(tensors[0][0][0]) else device, dtype): tensors for (device, dtype), tensors in groups}


def _over_gloo(new_group, **options):
    return new_group(**options | {"backend": "gloo"})


class _Calls(TorchFunctionMode):
    """What Python sees: devices by name, and moves between them."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, func, args, kwargs)
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        on_gpu = any(map(is_on_gpu, tensors))
        if on_gpu:
            self._check(name, args, tensors)
        device = kwargs.get("device")
        if _names_gpu(device):
            kwargs = kwargs | {"device": HOST}
            # Before it is allocated, since the host may have less memory than the card.
            if name == "empty" and func(*args, **kwargs | {"device": "meta"}).nbytes > self._gpu.allowed_bytes:
                raise torch.OutOfMemoryError
        result = func(*args, **kwargs)
        if _names_gpu(device) and _is_dense(result) and result.nbytes > self._gpu.allowed_bytes:
            raise torch.OutOfMemoryError
        if device is not None:
            return self._on(result, _names_gpu(device), shared=any(result is tensor for tensor in tensors))
        return _put_on_gpu(result) if on_gpu and name != "copy_" else result

    def _attribute(self, func, tensor):
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
        name = getattr(func.__self__, "__name__", None)
        if is_on_gpu(tensor):
            return answers[name] if name in answers else _put_on_gpu(func(tensor))
        return func(tensor)

    def _move(self, name, func, args, kwargs):
        tensor, given = args[0], [*args[1:], *kwargs.values()]
        places = [
            is_on_gpu(value) or _names_gpu(value)
            for value in given
            if isinstance(value, str | torch.device | torch.Tensor)
        ]
        to_gpu = places[0] if places else {"cpu": False, "cuda": True}.get(name, is_on_gpu(tensor))
        if is_on_gpu(tensor) and not to_gpu:
            self._gpu.note_read_back()
        args, kwargs = tree_map(lambda value: HOST if _names_gpu(value) else value, (args, kwargs))
        result = tensor if name == "cuda" else func(*args, **kwargs)
        return self._on(result, to_gpu, shared=result is tensor)

    def _on(self, tensor, on_gpu, shared):
        if _is_dense(tensor) and is_on_gpu(tensor) != on_gpu:
            tensor = tensor.clone() if shared else tensor
            _storage(tensor).is_on_gpu = on_gpu
        return tensor

    def _check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "tolist":
            self._gpu.note_read_back()
        if name in _PLANNED:
            self._gpu.shapes[name].add(tuple(tensors[0].shape))
        if name in _TAKING_HOST_INDICES:
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, torch.Tensor))]
        # As on a real GPU, a single number may come from the host.
        if name not in _CROSSING and any(_is_dense(value) and value.ndim and not is_on_gpu(value) for value in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")


class _Operations(TorchDispatchMode):
    """What Python does not see: the backward pass, and the insides of composite operations."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(kind.__name__ in ("DTensor", "AsyncCollectiveTensor") for kind in types):
            return NotImplemented  # It comes back as operations on plain tensors.
        with torch._C.DisableTorchFunction():
            if _names_gpu((kwargs or {}).get("device")):  # FSDP allocates during the backward pass.
                return _put_on_gpu(func(*args, **kwargs | {"device": HOST}))
            graph = self._gpu.recording
            result = graph.run_and_note(func, args, kwargs or {}) if graph else func(*args, **kwargs or {})
            if not any(map(is_on_gpu, tree_leaves(args))) or func.overloadpacket is aten.copy_:
                return result
            by_mask = func is aten.index.Tensor and any(
                index is not None and index.dtype == torch.bool for index in args[1]
            )
            if by_mask or func.overloadpacket in _READING_BACK:
                self._gpu.note_read_back()
            if func is aten._to_copy.default and result.dtype != args[0].dtype:
                self._gpu.casts.append(tuple(result.shape))
            return _put_on_gpu(result)
