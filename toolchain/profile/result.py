"""A profile as its user has it: a table, a page and a verdict."""

from ndtc.machine.deadline import CHEAPER_DETECTOR
from ndtc.profile import phrases
from ndtc.profile.findings import Findings
from ndtc.profile.text import render_text
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, protecting, write_file


class Profile(Findings):
    """Reads as the dictionary that `ndtc profile --json` prints, and prints as its table."""

    def __repr__(self) -> str:
        return render_text(self)

    def raise_if_faulty(self) -> None:
        """Raise if any verdict fails, naming the gravest."""
        target = self["target"]
        _, timing, accuracy, _ = phrases.verdicts(self)
        if self.bit_exact is False:
            first = self["first_difference"]
            raise NdtcError(
                f"{target} and the reference interpreter differ at {first['steps']:,} steps, first at step "
                f"{first['step']}, output {first['output']}: {first['actual']!r} for {first['expected']!r}; "
                "do not use this build"
            )
        if self.figure("memory.fits") is False:
            memory = self["memory"]
            raise NdtcError(
                f"the decoder does not fit {target}: it uses {memory['flash']:,} of {memory['flash_size']:,} "
                f"bytes of flash and {memory['ram']:,} of {memory['ram_size']:,} of RAM; "
                "try export --optimize size"
            )
        if accuracy.good is False:
            remedy = "export with calibration data like it, in the same units"
            if not self["saturations"]["total"]:
                remedy += ", or with a higher --tolerance or a lower --max-loss"
            raise NdtcError(f"the decoder loses accuracy on {self['recording']}: {accuracy.reason}; {remedy}")
        if timing.good is False and self["latency"]["untimed"]:
            raise NdtcError(
                f"cannot tell whether the decoder is on time: {timing.reason}; see docs/boards.md"
            )
        if timing.good is False:
            cheaper = (
                CHEAPER_DETECTOR if "voltage" in self else "wider bins or fewer weights (export --max-loss)"
            )
            raise NdtcError(
                f"the decoder can miss its deadline on {target}: {timing.reason}; "
                f"it needs a faster target, {cheaper}"
            )

    def save_html(self, path: PathLike) -> None:
        from ndtc.profile.report import render_html

        with protecting(self.made_from):
            write_file(path, render_html(self))
