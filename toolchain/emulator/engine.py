"""All that touches Unicorn. Import it through `native.open_engine`, which must run first."""

import ctypes
from functools import cache

import numpy as np
import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import uclib

from ndtc.emulator.disassembly import Disassembly
from ndtc.emulator.operation import PC
from ndtc.emulator.program import Program

_TRANSLATION_BYTES = 64 << 20  # Unicorn would reserve 1 GiB for each machine
_REGISTERS = [getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(16)]
_LOAD = bytes.fromhex("0068")  # ldr r0, [r0]
_STOOD_IN_FOR = (
    *(f"helper_{form}_mmu_arm" for form in ("ret_ldub", "le_lduw", "le_ldul", "le_ldq")),
    *(f"helper_{form}_mmu_arm" for form in ("ret_stb", "le_stw", "le_stl", "le_stq")),
    *("helper_add_setq_arm", "tcg_gen_qemu_ld_i32_arm", "tcg_gen_qemu_st_i32_arm", "check_exit_request_arm"),
)
_BAD_ACCESSES = {
    unicorn.UC_ERR_READ_UNMAPPED: "read {:#x}, where there is no memory",
    unicorn.UC_ERR_WRITE_UNMAPPED: "wrote to {:#x}, where there is no memory",
    unicorn.UC_ERR_WRITE_PROT: "wrote to {:#x}, which is read-only",
}


def _pointer(function: object) -> ctypes.c_void_p:
    return ctypes.cast(function, ctypes.c_void_p)  # type: ignore[arg-type]


@cache
def _stands_in(meter: ctypes.CDLL) -> bool:
    """Tell stand_ins.h of the functions that it stands in for, and try whether Unicorn calls it."""
    for name in _STOOD_IN_FOR:
        ctypes.c_void_p.in_dll(meter, f"own_{name}").value = _pointer(getattr(uclib, name, None)).value
    trial = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    trial.ctl_set_tcg_buffer_size(_TRANSLATION_BYTES)  # type: ignore[attr-defined]
    trial.mem_map(0, 4096)
    trial.mem_write(0, _LOAD)
    trial.emu_start(1, len(_LOAD))
    return bool(ctypes.c_int.in_dll(meter, "meter_stands_in").value)


class Engine:
    def __init__(self, model: str, meter: ctypes.CDLL) -> None:
        self._meter = meter
        self._needs_hooks = not _stands_in(meter)
        # With UC_MODE_MCLASS, Unicorn would run a Cortex-M33 whatever the model.
        self._unicorn = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self._unicorn.ctl_set_cpu_model(getattr(arm_const, model))
        self._unicorn.ctl_set_tcg_buffer_size(_TRANSLATION_BYTES)  # type: ignore[attr-defined]
        self._unicorn.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)  # type: ignore[attr-defined]

    def attach(self, state: ctypes.Structure) -> None:
        """Give meter.c, whose state this is, Unicorn's entry points, and Unicorn its hooks."""
        state.engine = self._unicorn._uch
        state.start, state.stop = _pointer(uclib.uc_emu_start), _pointer(uclib.uc_emu_stop)
        state.read_register, state.write_register = _pointer(uclib.uc_reg_read), _pointer(uclib.uc_reg_write)
        state.sp_id, state.lr_id = arm_const.UC_ARM_REG_SP, arm_const.UC_ARM_REG_LR
        state.status_id = arm_const.UC_ARM_REG_CPSR
        self._hook(unicorn.UC_HOOK_TLB_FILL, self._meter.meter_translate, state)
        self._hook(unicorn.UC_HOOK_BLOCK, self._meter.meter_hook, state)

    def watch_accesses(self, state: ctypes.Structure, first: int, last: int) -> None:
        kinds = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        if self._needs_hooks:
            self._hook(kinds, self._meter.meter_access, state, first, last)

    def _hook(self, kind: int, hook: object, state: ctypes.Structure, first: int = 1, last: int = 0) -> None:
        """By default, at every address."""
        arguments = ctypes.byref(ctypes.c_size_t()), kind, _pointer(hook), ctypes.byref(state)
        span = ctypes.c_uint64(first), ctypes.c_uint64(last)
        if status := uclib.uc_hook_add(self._unicorn._uch, *arguments, *span):
            raise unicorn.UcError(status)

    def map(self, origin: int, memory: np.ndarray, writable: bool) -> None:
        rights = unicorn.UC_PROT_ALL if writable else unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        self._unicorn.mem_map_ptr(origin, memory.size, rights, memory.ctypes.data)

    def map_device(self, origin: int, size: int, read: object, write: object, context: object) -> None:
        span = ctypes.c_uint64(origin), ctypes.c_uint64(size)
        callbacks = _pointer(read), context, _pointer(write), context
        if status := uclib.uc_mmio_map(self._unicorn._uch, *span, *callbacks):
            raise unicorn.UcError(status)

    def register(self, number: int) -> int:
        return self._unicorn.reg_read(_REGISTERS[number])

    def describe_fault(self, error: int, code: Disassembly, program: Program, block: int) -> str:
        """Why Unicorn stopped. `block` is the last basic block that began."""
        registers = [self.register(number) for number in range(16)]
        where = program.describe(block)
        if error in _BAD_ACCESSES and (instruction := code.at(registers[PC])):
            where = program.describe(instruction.address)
            if access := instruction.operation.access:
                index = 0 if access.index is None else registers[access.index] << access.scale
                address = (registers[access.base] + index + access.offset) & 0xFFFF_FFFF
                return f"{_BAD_ACCESSES[error].format(address)}, at {where}"
        if error == unicorn.UC_ERR_FETCH_UNMAPPED:
            return f"jumped to {registers[PC]:#x}, where there is no memory, from near {where}"
        if error == unicorn.UC_ERR_INSN_INVALID:
            return f"reached an instruction that this core does not have, near {where}"
        return (
            f"took an exception near {where}: an unaligned access, a breakpoint, a system call or a bad jump"
        )
