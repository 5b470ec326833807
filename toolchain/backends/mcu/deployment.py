"""What a deploy for a board made."""

from dataclasses import asdict, dataclass

from ndtc.backends.backend import Deployment
from ndtc.backends.mcu.schedule import Schedule
from ndtc.build.image import Image
from ndtc.machine.board import Board


@dataclass(frozen=True)
class BoardDeployment(Deployment):
    board: Board
    image: Image
    worst_case: int | None  # emulated cycles; None only where a late decoder was allowed
    bin_s: float | None
    probe: str | None  # the ID of the probe that flashed it
    schedule: Schedule | None = None  # with a detector
    block_bytes: int = 0  # 0 unless it is updatable

    def summary(self) -> dict[str, object]:
        return super().summary() | {
            "memory": {"flash": self.image.flash, "ram": self.image.ram, "stack": self.image.stack},
            "placed": self.image.placed,
            "cycles": {"worst_case": self.worst_case},
            "bin_s": self.bin_s,
            "probe": self.probe,
            **({"voltage": asdict(self.schedule)} if self.schedule else {}),
            "updates": {"block_bytes": self.block_bytes, "spare_blocks": self.image.spare_blocks}
            if self.block_bytes
            else None,
        }

    def __str__(self) -> str:
        board, image = self.board, self.image
        written = {path.suffix: path for path in self.files}
        firmware = f"{written['.elf']}, .hex and .bin," if board.image else "none: bring your own"
        caveat = "" if board.has_memory_timing else ", with no wait states"
        if board.untimed:
            caveat = f"; unchecked, as {board.untimed}"
        lines = [
            super().__str__(),
            f"object      {written['.o']}, which the worst case is for",
            f"firmware    {firmware} for {board.name}",
            f"flash       {_share(image.flash, board.flash.size)}",
            f"RAM         {_share(image.ram, board.ram_size)}",
            f"stack       {image.stack:,} bytes at most, counted in RAM",
            *(f"{kind:<12}{_homes(sizes)}" for kind, sizes in image.placed.items() if sizes),
            f"worst case  {describe_time(self.worst_case, board, self.bin_s)}{caveat}",
        ]
        if schedule := self.schedule:
            lines.append(
                f"buffer      {schedule.buffer_blocks} blocks of {schedule.block_frames} frames, "
                f"{schedule.buffer_bytes:,} bytes, counted in RAM; the worst case covers a bin's blocks"
            )
        spare = [name for name, ram in board.memories.items() if ram.spare]
        if spare and board.flash.wait_states and "flash" in image.placed["weights"]:
            lines.append(
                f"unused      {', '.join(spare)}, which a board file can give to weights (docs/boards.md)"
            )
        if self.block_bytes:
            room = (
                "none: RAM has no room for a second block of {:,} bytes, so it is built without them",
                "one between restarts: RAM has room for one more block of {:,} bytes, counted above",
                "any number, which take turns in two blocks of {:,} bytes, counted in RAM",
            )
            lines.append(f"updates     {room[image.spare_blocks].format(self.block_bytes)}")
        if self.probe:
            lines.append(f"flashed     through probe {self.probe}, and read back")
        return "\n".join(lines)


def _homes(sizes: dict[str, int]) -> str:
    return ", ".join(f"{size:,} bytes in {memory}" for memory, size in sizes.items())


def _share(used: int, size: int) -> str:
    return f"{used:,} of {size:,} bytes ({used / size:.1%})"


def describe_time(cycles: int | None, board: Board, bin_s: float | None) -> str:
    if cycles is None:
        return "no bound was found"
    seconds = cycles / board.clock_hz
    text = f"{cycles:,} emulated cycles, {seconds * 1e3:.4g} ms at {board.clock_hz / 1e6:g} MHz"
    if bin_s is None:
        return f"{text} (the decoder has no bin width to check this against)"
    return f"{text}, {seconds / bin_s:.1%} of the {bin_s * 1e3:g} ms bin"
