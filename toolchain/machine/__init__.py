"""Cores and boards, as `hardware/` describes them. No other part knows a core by name."""

DEFAULT_CORE = "cortex-m4"
# The default target. It stands for no chip in particular, so any board may answer for it.
GENERIC_BOARD = "cortex-m4"
