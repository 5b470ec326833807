"""Runs Cortex-M firmware instruction by instruction, and counts its cycles by a timing model."""

from ndtc.emulator.bound import Unbounded, worst_case
from ndtc.emulator.machine import Machine
from ndtc.emulator.program import Program, read_elf
from ndtc.emulator.stopwatch import time_function
from ndtc.machine.memory import Region

__all__ = ["Machine", "Program", "Region", "Unbounded", "read_elf", "time_function", "worst_case"]
