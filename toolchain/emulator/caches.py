"""The Python side of memories.h."""

import ctypes
from ctypes import c_int32, c_uint32, c_void_p

import numpy as np

from ndtc.emulator.native import fields
from ndtc.machine.memory import Cache, Region


class _Cache(ctypes.Structure):
    _fields_ = fields((c_void_p, "links"), (c_uint32, "set_mask line_to_link"))


class SlowMemory(ctypes.Structure):
    _fields_ = fields(
        (c_void_p, "next"),
        (c_uint32, "origin size line_bits"),
        (c_int32, "wait_states prefetch"),
        (_Cache, "code data"),
    )

    def __init__(self, region: Region) -> None:
        timing = region.timing
        line_bits = timing.line.bit_length() - 1
        super().__init__(None, region.origin, region.size, line_bits, timing.wait_states, timing.prefetch)
        self._region = region
        self.empty_caches()

    def empty_caches(self) -> None:
        timing = self._region.timing
        self._links: list[np.ndarray] = []
        self.code = self._empty(timing.cache or timing.code_cache)
        self.data = self.code if timing.cache else self._empty(timing.data_cache)

    def _empty(self, cache: Cache | None) -> _Cache:
        if cache is None:
            return _Cache()
        sets, ways = self._region.timing.shape(cache)
        rings = 1 + np.arange(sets * (ways + 1)).reshape(ways + 1, sets)
        first, last = self.origin >> self.line_bits, (self._region.end + 3) >> self.line_bits
        links = np.zeros((1 + rings.size + last - first + 1, 2), np.uint32)
        links[rings] = np.stack([np.roll(rings, -1, axis=0), np.roll(rings, 1, axis=0)], axis=-1)
        self._links.append(links)
        return _Cache(links.ctypes.data, sets - 1, 1 + rings.size - first)
