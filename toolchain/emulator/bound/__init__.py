"""A bound on a function's cycles, from its machine code.

The function is executed abstractly. Constants are followed exactly, so loops with a fixed count unroll
themselves. Where a branch depends on data both sides run, and the dearer one counts where they join.
Loops that depend on data are cut off by the markers of `ndtc_bounds.h`.
"""

from collections.abc import Sequence
from pathlib import Path

from ndtc.emulator.bound.flow import Unbounded
from ndtc.emulator.bound.state import Known
from ndtc.emulator.bound.walk import MOST_INSTRUCTIONS, Walker
from ndtc.emulator.program import Program
from ndtc.machine import DEFAULT_CORE
from ndtc.machine.core import Core, load_core
from ndtc.machine.memory import Region
from ndtc.support.cache import cached
from ndtc.support.progress import progress

__all__ = ["Unbounded", "worst_case"]


def worst_case(
    program: Program,
    function: int | str,
    core: Core | str = DEFAULT_CORE,
    regions: Sequence[Region] = (),
    arguments: Sequence[Known] = (),
) -> int:
    """Cycles that no call can exceed, whatever RAM and the caches hold, beyond what `arguments` says."""
    entry, core = program.address(function) & ~1, load_core(core)

    def analyse(folder: Path) -> Path:
        try:
            with progress("Bounding the worst case, as a share of the limit", MOST_INSTRUCTIONS) as advance:
                cycles = Walker(program, core, regions, advance).bound(entry, arguments)
        except Unbounded as error:
            raise Unbounded(f"cannot bound the cycles of {function}: {error}") from None
        (folder / "cycles").write_text(str(cycles))
        return folder / "cycles"

    analyser = [source.read_bytes() for source in sorted(Path(__file__).parents[1].rglob("*.py"))]
    code = [program.elf, *(part for address, data in program.segments for part in (str(address), data))]
    return int(
        cached(
            [*analyser, *code, repr((entry, core, [*regions], program.labels, arguments))], ".txt", analyse
        ).read_text()
    )
