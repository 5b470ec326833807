"""However a module passes its state, export is right or refuses; given the loop's outputs, it is right."""

import pytest
from stateful_modules import check_module, written
from sweep_samples import sampled


@pytest.mark.usefixtures("short_checks")
@pytest.mark.parametrize("first", sampled(range(0, 300, 20), every=3))
def test_twenty_modules(first):
    for seed in range(first, first + 20):
        is_exported = check_module(seed, always_expects=seed % 4 == 0)
        assert is_exported or not written(seed).has_one_reading, written(seed).source
