"""Matching a day's channels, by name, to those that a decoder was made for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndtc.recordings.recording import Recording
from ndtc.support.errors import NdtcError

Key = tuple[str | int, ...]
_GENERIC_WORDS = {"elec", "electrode", "ch", "chan", "channel", "e", "c"}
_ADVICE = "rename them to agree or, to go by column order, give the counts with no names"


def _key(name: str) -> Key:
    """`elec7`, `Elec 07` and `7` are one electrode."""
    words = re.findall(r"[0-9]{1,18}|[^\W0-9_]+", name.casefold())
    key = tuple(int(word) if word.isdecimal() else word for word in words if word not in _GENERIC_WORDS)
    return key or (name,)


def match_channels(recording: Recording, wanted: Sequence[str]) -> Recording:
    """Put the columns in the order of `wanted`. Files leave silent electrodes out, so those become zeros."""
    name, own, width = recording.name, recording.channels, recording.counts.shape[1]
    if own is None and width != len(wanted):
        raise NdtcError(
            f"{name} has {width} channels where {len(wanted)} are needed, and no names that match them"
        )
    if own is None or own == tuple(wanted):
        return recording
    own_keys, wanted_keys = [_key(channel) for channel in own], [_key(channel) for channel in wanted]
    if _numbered_alike(own_keys, wanted_keys):
        return replace(recording, channels=tuple(wanted))
    for names, keys in ((own, own_keys), (wanted, wanted_keys)):
        key, times = Counter(keys).most_common(1)[0]
        if times > 1:
            raise NdtcError(f"cannot match the channels of {name}: two are named {names[keys.index(key)]!r}")
    if set(own_keys).isdisjoint(wanted_keys):
        raise NdtcError(
            f"{name} has {width} channels such as {own[0]!r}, and no names that match the decoder's "
            f"{len(wanted)}, such as {wanted[0]!r}; {_ADVICE}"
        )
    if _may_count_from_another_base(own, wanted):
        raise NdtcError(
            f"{name} numbers its channels {own[0]!r} to {own[-1]!r} and the decoder {wanted[0]!r} to "
            f"{wanted[-1]!r}, so one may count from 0 and the other from 1; {_ADVICE}"
        )
    unknown, absent = set(own_keys) - set(wanted_keys), set(wanted_keys) - set(own_keys)
    for units, electrodes in ((unknown, absent), (absent, unknown)):
        if split := {key[:-1] for key in units} & electrodes:
            electrode = " ".join(map(str, min(split, key=str)))
            raise NdtcError(
                f"of {name} and the decoder, only one sorts electrode {electrode} into units; sort both alike"
            )
    column_of = {key: column for column, key in enumerate(own_keys)}
    columns = np.array([column_of.get(key, -1) for key in wanted_keys])
    missing = [channel for channel, column in zip(wanted, columns, strict=True) if column < 0]
    if len(missing) > len(wanted) / 2:
        raise NdtcError(
            f"{name} lacks {len(missing)} of the {len(wanted)} channels needed, such as {missing[0]!r}; "
            "is it from the same array?"
        )
    counts = recording.counts.take(columns, axis=1)
    counts[:, columns < 0] = 0
    matched = replace(recording, counts=counts, channels=tuple(wanted))
    if missing:
        listed = ", ".join(missing[:8]) + (", ..." if len(missing) > 8 else "")
        matched = matched.noted(f"{len(missing)} of the channels are absent and taken as silent: {listed}")
    if unused := width - len(wanted) + len(missing):
        matched = matched.noted(f"{unused} of its channels are unknown to the decoder and left out")
    return matched


def _numbered_alike(first: list[Key], second: list[Key]) -> bool:
    """Whether names such as `unit7` or `M1 007` pair with `elec7` both by number and by column order."""
    numbers = [key[-1] for key in first if isinstance(key[-1], int)]
    names_no_array = any(all(key[:-1] in ((), ("unit",)) for key in side) for side in (first, second))
    return names_no_array and numbers == [key[-1] for key in second] and len(set(numbers)) == len(first)


def _may_count_from_another_base(own: Sequence[str], wanted: Sequence[str]) -> bool:
    """Either side may lack its first or last electrode, so only the same word for them is trusted then."""
    keys = [[_key(name) for name in names] for names in (own, wanted)]
    ends = [[key[0] if isinstance(key[0], int) else key[-1] for key in side] for side in keys]
    here, there = ({number for number in side if isinstance(number, int)} for side in ends)
    if not (here and there):
        return False
    words = [{name[:1].casefold() for name in names if name[:1].isalpha()} for names in (own, wanted)]
    if (0 in here) != (0 in there):
        from_zero, other = (here, there) if 0 in here else (there, here)
        return words[0] != words[1] or max(other) > max(from_zero)
    return 0 not in here and words[0] != words[1] and (max(here) < max(there) or max(here) == max(there) + 1)
