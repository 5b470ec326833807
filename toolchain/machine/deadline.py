"""Whether a step ends within its bin, given what the emulator can be wrong by."""

# Published counts from silicon are up to 8 % above the model's (docs/emulator.md). The rest is for the clock.
ALLOWANCE = 1.1
CHEAPER_DETECTOR = "fewer channels or samples, or a lower --order in ndtc features"


def is_on_time(cycles: float, clock_hz: float, bin_s: float, allowance: float = ALLOWANCE) -> bool:
    return cycles * allowance <= bin_s * clock_hz
