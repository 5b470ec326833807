"""`ndtc deploy --target spinnaker2`."""

from dataclasses import dataclass

from ndtc.backends.backend import Deployment, Order
from ndtc.backends.folder import write_deployment
from ndtc.codegen import generate
from ndtc.container import Compiled
from ndtc.machine.deadline import ALLOWANCE, is_on_time
from ndtc.spinnaker2.chip import CHIP, CORE, REGION_BYTES
from ndtc.spinnaker2.image import LINK_SCRIPT, WEIGHTS_ADDRESS, Image
from ndtc.spinnaker2.manifest import MANIFEST, chip_files
from ndtc.spinnaker2.placement import Placement, place
from ndtc.spinnaker2.stock import stock_files
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources, render_firmware
from ndtc.support.tables import with_unit


@dataclass(frozen=True)
class ChipDeployment(Deployment):
    placement: Placement
    bin_s: float | None
    why_not_stock: str | None

    def summary(self) -> dict[str, object]:
        return super().summary() | {
            "pes": [
                {"code": image.code_bytes, "data": image.data_bytes()} for image in self.placement.images
            ],
            "cycles": {"worst_case": self.placement.worst_case, "estimated_busy": self.placement.busy_cycles},
            "bin_s": self.bin_s,
            "custom_model": len(self.placement.images) == 1,
            "stock_route": self.why_not_stock is None,
        }

    def __str__(self) -> str:
        pes = self.placement.images
        code, data = max(pe.code_bytes for pe in pes), max(pe.data_bytes() for pe in pes)
        count = f"{len(pes)} PEs" if len(pes) > 1 else "1 PE"
        board = (
            "none: several PEs run on the emulator alone" if len(pes) > 1 else self.folder / "custom_model"
        )
        stock = f"none: {self.why_not_stock}" if self.why_not_stock else self.folder / "stock"
        return "\n".join(
            [
                f"library       {self.folder / 'library'}",
                f"images        {self.folder / 'chip' / MANIFEST}, for {count}",
                f"fullest PE    {code:,} of {CHIP.code_bytes:,} bytes of code, "
                f"{data:,} of {REGION_BYTES:,} of data",
                f"slowest step  {_describe_time(self.placement, self.bin_s)}",
                f"custom model  {board}",
                f"stock models  {stock}",
                "None of this has run on a SpiNNaker2 board; docs/spinnaker2.md has a first-run checklist.",
            ]
        )


def _describe_time(placement: Placement, bin_s: float | None) -> str:
    if (cycles := placement.slowest) is None:
        return "no bound was found"
    kind = "at most" if placement.worst_case else "with everything firing, an estimated"
    text = (
        f"{kind} {cycles:,} cycles, {with_unit(cycles / CHIP.clock_hz, 's')} at {CHIP.clock_hz / 1e6:g} MHz"
    )
    return (
        text
        if bin_s is None
        else f"{text}, {cycles / CHIP.clock_hz / bin_s:.1%} of the {with_unit(bin_s, 's')} bin"
    )


def _custom_model(image: Image) -> dict[str, bytes | str]:
    sources = image.sources | firmware_sources("mcu/memory.c")
    units = sorted(name for name in sources if name.endswith(".c"))
    flags = (*CORE.compiler.flags, *CORE.compiler.gcc_flags)
    build = render_firmware("spinnaker2/CMakeLists.txt.j2", units=units, flags=flags, weights=WEIGHTS_ADDRESS)
    files: dict[str, bytes | str] = {
        f"custom_model/ndtc_decoder/{name}": text for name, text in sources.items()
    }
    files |= {
        "custom_model/ndtc_decoder/CMakeLists.txt": build,
        "custom_model/ndtc_decoder/pe.ld": LINK_SCRIPT,
    }
    scripts = firmware_sources("spinnaker2/run_decoder.py", "spinnaker2/vendor.py")
    return files | {f"custom_model/{name}": text for name, text in scripts.items()}


def deploy(compiled: Compiled, order: Order, pes: int | None, cc: str | None) -> ChipDeployment:
    """Write `chip/` and `library/`; for one PE, `custom_model/`; and for a LIF network, `stock/`."""
    library = generate(compiled.quantized, CORE, order.name)
    placement = place(compiled.quantized, compiled.bin_s, pes, cc)
    images, bin_s = placement.images, compiled.bin_s
    if placement.slowest is None and not order.allow_late:
        raise NdtcError("cannot bound the worst case of a step on its PE; --allow-late deploys it unchecked")
    if bin_s and not is_on_time(placement.slowest or 0, CHIP.clock_hz, bin_s) and not order.allow_late:
        raise NdtcError(
            f"the decoder can miss its deadline on {len(images)} of SpiNNaker2's PEs: a step takes "
            f"{_describe_time(placement, bin_s)}, and a chip may take {ALLOWANCE - 1:.0%} more; "
            f"it needs {'more PEs, ' if pes else ''}wider bins or fewer "
            "weights (export --max-loss); --allow-late deploys it anyway"
        )
    files: dict[str, bytes | str] = {
        f"chip/{file}": data for file, data in chip_files(compiled, images).items()
    }
    files |= {f"chip/pe{index:03}.elf": image.elf.read_bytes() for index, image in enumerate(images)}
    if len(images) == 1:
        files |= _custom_model(images[0])
    try:
        files |= {f"stock/{file}": data for file, data in stock_files(compiled).items()}
        why_not_stock = None
    except NdtcError as error:
        why_not_stock = str(error.__cause__)
    written = write_deployment(order.folder, compiled, library, files)
    return ChipDeployment("spinnaker2", order.folder, written, placement, bin_s, why_not_stock)
