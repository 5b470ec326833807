"""Seeded sweeps, of which `make test` runs a sample and `make sweep` the rest."""

import pytest


def sampled(cases, every):
    """Every nth case is in the sample."""
    return [
        pytest.param(case, marks=[pytest.mark.sweep] if place % every else [])
        for place, case in enumerate(cases)
    ]
