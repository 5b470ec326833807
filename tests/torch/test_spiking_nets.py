import pytest
from spiking_nets import LEAST_AGREEMENT, agreements


# On their calibration data alone, these look exact at precisions that lose up to 4 % on fresh data.
@pytest.mark.parametrize("seed", [2, 12, 26])
def test_fresh_data_bears_out_the_reported_agreement(seed):
    _, reported, fresh = agreements(seed)
    assert 0.999 <= reported < 1
    assert fresh >= max(LEAST_AGREEMENT, reported - 0.001)
