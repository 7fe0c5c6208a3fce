"""A second device, for a machine that has only a CPU. Like a GPU, it refuses to mix its tensors with the CPU's.

`install` changes torch for the rest of the process, so it is for a process of its own.
"""

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ll_pretrain.models.devices import DEVICES

NAME, aten = "pretend", torch.ops.aten
SUPPORTED = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
MAY_MIX = (aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_, aten._pack_padded_sequence)
calls = []  # of each operation, its name and whether all its tensors had the plain layout


class Pretend(torch.Tensor):
    """Says that it is on the device, and keeps its values in a CPU's tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        tensor.held = values
        return tensor

    def __repr__(self):
        return f"Pretend({self.held})"

    def tolist(self):
        return self.held.tolist()

    def __tensor_flatten__(self):  # with this, Module.to swaps a whole parameter, as it must
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Pretend(inner["held"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return return_and_correct_aliasing(func, args, kwargs or {}, _run(func, *args, **kwargs or {}))


def _on_cpu(value):
    return value.held if isinstance(value, Pretend) else torch.device("cpu") if type(value) is torch.device else value


def _run(func, *args, **kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    if func.overloadpacket not in MAY_MIX and any(t.is_cpu and t.ndim for t in tensors):
        raise RuntimeError(f"{func} got tensors of two devices")
    calls.append((func.overloadpacket.__name__, all(t.is_contiguous() for t in tensors)))
    func = aten.conj_physical.default if func is aten._conj.default else func  # the lazy kind's flag would be lost
    found = func(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    if func is aten._pack_padded_sequence.default:  # its batch sizes stay on the CPU
        return Pretend(found[0]), found[1]
    leaving = kwargs.get("device") == torch.device("cpu")
    return found if leaving else tree_map_only(torch.Tensor, Pretend, found)


class _Backend(backend_registration._DummyBackendModule if SUPPORTED else object):
    """Its random numbers are the CPU's."""

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def _lstm_cell(from_input, from_hidden, c, input_bias, hidden_bias):
    """torch expects every device but the CPU to bring this one."""
    i, f, g, o = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c, g


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    install.library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does
    for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_out):
        install.library.impl(factory, lambda *args, op=factory, **kwargs: _run(op, *args, **kwargs), "PrivateUse1")
    install.library.impl("_copy_from", lambda source, to, _=False: _run(aten.copy_.default, to, source), "PrivateUse1")
    install.library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    DEVICES[NAME] = lambda: 1
