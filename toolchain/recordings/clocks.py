"""The unit of a file's times, from their name or from what they can be."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ndtc.recordings.behaviours import plain
from ndtc.recordings.contents import Contents
from ndtc.support.errors import NdtcError

_SECONDS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis(?:econds?)?": 1e-3,
    "[uμ]s|[uμ]secs?|micros(?:econds?)?": 1e-6,
    "ns|nsecs?|nanos(?:econds?)?": 1e-9,
    "mins?|minutes?": 60.0,
    "samples?|ticks?|frames?": math.nan,
}
_UNIT = f"(?:in)?(?P<unit>{'|'.join(_SECONDS)})"
TIME = f"(?:bin|spike|elapsed)?(?:timestamps?|timeframe|times?|t|(?=sec|milli|micro|ms$))(?:{_UNIT})?"
BIN_WIDTH = f"(?:bin(?:width|size|length|len)|dt|bin(?=.))(?:{_UNIT})?"
# Above this, a step with no unit is as likely to count an amplifier's samples as milliseconds.
WIDEST_MS = 250
# No population that can be decoded leaves this many seconds between most of its neurons' spikes.
LONGEST_USUAL_INTERVAL = 2.0
FEWEST_INTERVALS = 30


def stated_unit(label: str, file: str, rate_hz: float | None = None) -> float | None:
    """The seconds in the unit that ends `label`, if one does. `rate_hz` is the file's sampling rate."""
    # The last word comes first, since "time_s" and "times" are alike once plain.
    last = re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", label)[-1:] or [""]
    whole = re.fullmatch(TIME, plain(label)) or re.fullmatch(BIN_WIDTH, plain(label))
    match = re.fullmatch(_UNIT, last[0].casefold()) if plain(label) != "timeframe" else None
    word = match["unit"] if match else whole and whole["unit"]
    if not word or (word == "s" and not match):
        return None
    seconds = next(value for pattern, value in _SECONDS.items() if re.fullmatch(pattern, word))
    if not math.isnan(seconds):
        return seconds
    if not rate_hz:
        raise NdtcError(f"{file}: {label!r} counts {word} of an unknown rate; save it in seconds")
    return 1 / rate_hz


def unit_of_step(
    step: float, label: str, file: str, rate_hz: float | None = None, bin_s: float | None = None
) -> float:
    """The seconds in the unit of a bin width, or of times that rise by `step` from one bin to the next."""
    if unit := stated_unit(label, file, rate_hz):
        return unit
    if 1e-5 <= step < 1:
        return 1.0
    if bin_s and (step == 1 or step > WIDEST_MS):  # the width is known, so any unit will do
        return bin_s / step
    if 1 < step <= WIDEST_MS and (not rate_hz or rate_hz == 1e3 or math.isclose(step * rate_hz, 1e3)):
        return 1e-3
    raise NdtcError(
        f"{file}: {label!r} gives bins of {step:g}, in no clear unit; end its name in _s, _ms or _us"
    )


def sampling_period(times: np.ndarray, what: str) -> float:
    """The usual step of a column of times, which may be rounded and may jump between trials."""
    if len(times) < 2 or not np.isfinite(times).all():
        raise NdtcError(f"{what} should hold at least two times, and none missing")
    steps = np.diff(times.astype(np.float64))
    usual = float(np.quantile(steps, 0.5, method="lower"))
    regular = steps[np.abs(steps - usual) < usual / 3]
    if len(regular) < 0.6 * len(steps):
        raise NdtcError(f"{what} should rise in even steps; sort the rows by time, and keep enough digits")
    return float(f"{regular.mean():.5g}")


def period_in_seconds(times: np.ndarray, what: str) -> float:
    """For a format whose times are seconds by definition."""
    if (period := sampling_period(times, what)) >= 1:
        raise NdtcError(f"{what} rises by {period:g}, so is not in seconds as its format says; convert it")
    return period


def set_bins(contents: Contents, starts: np.ndarray, period: float, what: str) -> None:
    """Give `contents` bins that start at these times, which must agree with any width that it states."""
    if contents.bin_s is not None and not math.isclose(contents.bin_s, period, rel_tol=0.01):
        raise NdtcError(
            f"{what} rises by {period:g} s, and the stated bin width is {contents.bin_s:g} s; correct either"
        )
    width = contents.bin_s = contents.bin_s or period
    contents.start_s, contents.end_s = starts[0], starts[-1] + width
    if jumps := np.count_nonzero(np.abs(np.diff(starts) - width) > width / 2):
        contents.ends_s = starts + width
        contents.notes.append(f"time jumps at {jumps} of its rows; the gaps are closed")


def unit_of_spikes(trains: Sequence[np.ndarray], contents: Contents, name: str) -> float:
    """Seconds if the times can be that; milliseconds if they then span the file's own clock."""
    times = np.concatenate([[], *trains])
    intervals = np.concatenate([[], *(np.diff(np.sort(train)) for train in trains)])
    if len(intervals) < FEWEST_INTERVALS or (
        np.median(intervals) < LONGEST_USUAL_INTERVAL and (times % 1).any()
    ):
        return 1.0
    if contents.start_s is not None and contents.end_s is not None:
        span = contents.end_s - contents.start_s
        for unit in (1e-3, 1.0) if (times % 1).any() else (1e-3,):
            if np.allclose(
                [times.min() * unit, times.max() * unit], [contents.start_s, contents.end_s], 0, span / 10
            ):
                return unit
    raise NdtcError(
        f"{name}: its spike times run to {times.max():g}, usually {np.median(intervals):g} apart, "
        "so do not look like seconds; convert them or, where you name them, end the name in _ms, _us or _s"
    )
