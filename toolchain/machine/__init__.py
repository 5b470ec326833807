"""Cores and boards, as `hardware/` describes them. No other part knows a core by name."""
