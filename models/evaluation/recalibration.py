"""Accuracy on a later day, against the seconds of its labels that a decoder was recalibrated with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndtc.api.export import export
from ndtc.models.evaluation.days import evaluate
from ndtc.models.preprocessing import ASSUMED_BIN_S
from ndtc.models.training import fit
from ndtc.models.training.examples import FEWEST_TO_CARRY_ON
from ndtc.models.training.recalibration import Earlier, Recalibration
from ndtc.recordings import Recording
from ndtc.support.errors import NdtcError

SECONDS = (0, 30, 60, 120, 240, 480)
# The labels end this far through a day, and the rest is scored.
LABELLED_SHARE = 0.7


def _end(day: Recording) -> int:
    return int(LABELLED_SHARE * len(day))


def _labelled(day: Recording, seconds: float) -> slice:
    return slice(_end(day) - round(seconds / (day.bin_s or ASSUMED_BIN_S)), _end(day))


def lengths_for(days: Sequence[Recording], seconds: Sequence[float] = ()) -> list[float]:
    """`seconds`, which must be enough on every day; by default, those of `SECONDS` that are."""

    def is_enough(length: float) -> bool:
        parts = ((day, _labelled(day, length)) for day in days)
        return not length or all(
            part.start >= 0 and day.mask[part].sum() >= FEWEST_TO_CARRY_ON for day, part in parts
        )

    wanted = sorted({*seconds} or SECONDS)
    found = [length for length in wanted if 0 <= length < np.inf and is_enough(length)]
    if found != wanted if seconds else not any(found):
        raise NdtcError(
            f"the first {LABELLED_SHARE:.0%} of each day must end in {min({*wanted} - {*found}):g} s "
            f"that hold {FEWEST_TO_CARRY_ON} scored bins; choose other --seconds, or longer recordings"
        )
    for day in days:
        if not day.mask[_end(day) :].any():
            raise NdtcError(f"{day.name} has no scored bin after its first {LABELLED_SHARE:.0%}")
    return found


def scores_after(
    earlier: Earlier, seed: int, day: Recording, seconds: float, target: str | None
) -> dict[str, float]:
    """The decoder runs from reset through the whole day. Export sees none of the bins that are scored."""
    known = day.stretch(_labelled(day, seconds) if seconds else slice(_end(day)))
    model = fit(known, Recalibration.of(earlier, known), seed).model if seconds else earlier
    scored = replace(day, mask=day.mask & (np.arange(len(day)) >= _end(day)))
    return evaluate(export(model, known) if target else model, [scored], target=target)[0].scores()
