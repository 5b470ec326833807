"""Raw voltage as amplifiers store it, read a stretch at a time as the converter's int16 counts."""

from ndtc.recordings.voltage.opening import VoltageLike, open_voltage
from ndtc.recordings.voltage.source import Voltage

__all__ = ["Voltage", "VoltageLike", "open_voltage"]
