import pytest
from random_decoders import check_decoder
from sweep_samples import sampled


@pytest.mark.usefixtures("short_checks")
@pytest.mark.filterwarnings("ignore:the model")
@pytest.mark.parametrize("seed", sampled(range(12), every=2))
def test_pytorch_equals_the_graph_and_every_target_has_the_same_bits(seed):
    check_decoder(seed)
