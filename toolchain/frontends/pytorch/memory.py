"""Which addresses each PyTorch storage holds. Following storage makes views and in-place writes exact."""

import weakref

import numpy as np
import torch

from ndtc.frontends.tensor import constant_addresses
from ndtc.graph.operations import Array


def as_reals(tensor: torch.Tensor) -> torch.Tensor:
    """Complex numbers as they are stored: with one more axis, for their two parts."""
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


def concrete(tensor: torch.Tensor) -> Array:
    """A tensor's present values, as constants."""
    return constant_addresses(as_reals(tensor.detach().to_dense()).float().resolve_neg().numpy())


class Memory:
    def __init__(self) -> None:
        self._storages: weakref.WeakKeyDictionary[torch.UntypedStorage, Array] = weakref.WeakKeyDictionary()

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._storages

    def read(self, tensor: torch.Tensor) -> Array:
        return self._view(tensor).copy() if self.holds(tensor) else concrete(tensor)

    def write(self, tensor: torch.Tensor, addresses: Array) -> None:
        self._view(tensor)[...] = addresses

    def _view(self, tensor: torch.Tensor) -> Array:
        tensor = as_reals(tensor)
        storage = tensor.untyped_storage()
        flat = self._storages.get(storage, np.zeros(0, np.int64))
        length = storage.nbytes() // tensor.element_size()
        if len(flat) < length:
            rest = concrete(tensor.detach().as_strided((length - len(flat),), (1,), len(flat)))
            flat = self._storages[storage] = np.concatenate([flat, rest])
        if not tensor.numel():
            return np.zeros(tensor.shape, np.int64)
        strides = [stride * flat.itemsize for stride in tensor.stride()]
        return np.ndarray(tensor.shape, np.int64, flat, int(tensor.storage_offset()) * flat.itemsize, strides)
