import pytest
from random_decoders import check_decoder


@pytest.mark.usefixtures("short_checks")
@pytest.mark.filterwarnings("ignore:the model")
@pytest.mark.parametrize("seed", range(8))
def test_pytorch_equals_the_graph_and_every_target_has_the_same_bits(seed):
    check_decoder(seed)
