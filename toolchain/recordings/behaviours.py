"""What people call behaviours, and which of a file's to decode."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from ndtc.recordings.contents import Signals
from ndtc.support.errors import NdtcError

_SOURCE = "(hand|finger|cursor|curs|kin|wrist|arm|joy|joystick|openloopkinematics)?"
_POSITION = re.compile(f"{_SOURCE}(pos|positions?|p|xy)|hand|cursor|finger")
# The default is the first signal that matches the first pattern that any does.
_PREFERRED = [
    re.compile(pattern)
    for pattern in (
        "vel",
        "behaviou?r",
        "(hand|finger|wrist|arm)(vel|velocity)",
        f"{_SOURCE}(vel|velocity|velocities|v)",
        f"{_SOURCE}(pos|positions?|p|xy)vel",
        "kin|kinematics|y",
        "forces?",
        "(preprocessed)?emgs?",
    )
]
_UNITS_IN_BRACKETS = re.compile(r"\s*[(\[].*")
_AXIS = re.compile(r"(?P<name>.*?)[\s_.-]*(?P<axis>[xyz]|\d{1,3})|(?P<first>[xyz])[\s_.-]*(?P<rest>.+)", re.I)


def plain(name: str) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_behaviour(name: str) -> bool:
    return any(pattern.fullmatch(plain(name)) for pattern in (*_PREFERRED, _POSITION))


def is_labels(name: str) -> bool:
    return plain(name) in ("labels", "label")


def is_position_or_force(name: str) -> bool:
    return bool(_POSITION.fullmatch(plain(name))) or plain(name) == "force"


def may_be_velocity(name: str) -> bool:
    return any(pattern.fullmatch(plain(name)) for pattern in _PREFERRED[:-2])


def signal_and_axis(label: str) -> tuple[str, str]:
    """`vel_x`, `Vel X (cm/s)`, `x_vel` and `vx` are each one axis of a signal."""
    label = _UNITS_IN_BRACKETS.sub("", label)
    match = None if is_behaviour(label) and len(label) > 1 else _AXIS.fullmatch(label[:80])
    if match is None:
        return label, ""
    signal, axis = (match["rest"], match["first"]) if match["first"] else (match["name"], match["axis"])
    if axis.isalpha():
        signal = {"": "pos", "v": "vel"}.get(signal.casefold(), signal)
    return signal.casefold(), axis.casefold()


def in_axis_order(values: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """The columns as x, y, z, where `labels` names an axis for each."""
    axes = [signal_and_axis(label)[1] for label in labels]
    named = values.shape[1:] == (len(set(axes)),) == (len(axes),) and all(map(str.isalpha, axes))
    return values[:, np.argsort(axes)] if named else values


def with_axes_joined(signals: Signals) -> Signals:
    """Add `vel` for separate vectors such as `vx` and `vy`."""
    axes: dict[str, Signals] = defaultdict(dict)
    for name, parts in signals.items():
        signal, axis = signal_and_axis(name)
        if axis.isalpha() and signal not in signals:
            axes[signal][axis] = parts
    return signals | {
        signal: [part for axis in sorted(parts) for part in parts[axis]]
        for signal, parts in axes.items()
        if len(parts) > 1
    }


def derivatives(names: Collection[str], positions: Collection[str]) -> dict[str, str]:
    """`<name>_vel`, and its source, for each position or force, unless the file holds a velocity."""
    if any(pattern.fullmatch(plain(name)) for name in names for pattern in _PREFERRED[:4]):
        return {}
    sources = (name for name in names if name in positions or is_position_or_force(name))
    return {f"{name}_vel": name for name in sources if f"{name}_vel" not in names}


def choose_behaviour(
    names: Sequence[str], positions: Sequence[str], wanted: str | None, trained_on: str | None, file: str
) -> str | None:
    """The one `wanted`; else that which a decoder was `trained_on`; else the usual one."""
    if wanted is not None:
        alike = [wanted] if wanted in names else [each for each in names if plain(each) == plain(wanted)]
        if len(alike) != 1:
            offered = f"it has {', '.join(names)}" if names else "it holds only neural data"
            raise NdtcError(f"{file} has no behaviour named {wanted!r}; {offered}")
        return alike[0]
    default = next((each for pattern in _PREFERRED for each in names if pattern.fullmatch(plain(each))), None)
    is_velocity = default is not None and may_be_velocity(default)
    if not is_velocity and len(positions) == 1 and f"{positions[0]}_vel" in names:
        default, is_velocity = f"{positions[0]}_vel", True
    if trained_on is None:
        return default
    alike = sorted((each for each in names if plain(each) == plain(trained_on)), key=trained_on.__ne__)
    # Labs have many names for a velocity.
    return next(iter(alike), default if is_velocity and may_be_velocity(trained_on) else None)
