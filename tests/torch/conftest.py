import pytest
import torch

from ndtc.frontends import capture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def short_checks(monkeypatch):
    """For tests that compare with PyTorch themselves, where export's own long check only costs time."""
    monkeypatch.setattr(capture, "CHECKED_STEPS", 24)
    monkeypatch.setattr(capture, "STRESS_STEPS", 24)
