import numpy as np
import pytest

from ndtc import NdtcError, metrics


def test_r2_weights_outputs_by_their_variance():
    truth = np.array([[-3, -1], [3, 1]])
    assert metrics.r2(truth, truth * [1, 0]) == pytest.approx(0.9)


def test_a_constant_truth_is_met_or_missed():
    truth = np.full((7, 1), 0.1)
    assert (metrics.r2(truth, truth), metrics.r2(truth, truth + 1e-9), metrics.cc(truth, truth)) == (1, 0, 0)


def test_cc_is_the_mean_over_outputs():
    truth, prediction = np.random.default_rng(0).normal(size=(2, 50, 3))
    expected = np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(truth.T, prediction.T, strict=True)])
    assert metrics.cc(truth, prediction) == pytest.approx(expected)


def test_speed_and_angle():
    truth, prediction = [[3, 4], [-1, 0], [0, 0], [0, 1]], [[6, 8], [-1, -1], [0, 0], [0, 0]]
    assert metrics.speed_error(truth, prediction) == pytest.approx((25 + (2**0.5 - 1) ** 2 + 1) / 4)
    assert metrics.angle_error(truth, prediction) == pytest.approx((0 + 45 + 90) / 3)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda y: y / 250, "the behaviour is 250 times as large"),
        (lambda y: y * 20, "the behaviour is 0.05 times as large"),
        (lambda y: y * [1, -3] + 5, "a gain and an offset for each"),
        (lambda y: y[:, ::-1], "another order, 2, 1"),
    ],
)
def test_outputs_of_the_right_shape_are_told_from_wrong_ones(change, said):
    truth, noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    assert said in metrics.mismatch(truth, change(truth))
    for honest in (truth, (truth + noise) / 2, noise, np.zeros_like(truth)):
        assert metrics.mismatch(truth, honest) is None


def test_shapes_never_broadcast():
    with pytest.raises(NdtcError, match="shape"):
        metrics.r2(np.ones((5, 2)), np.ones((5, 1)))
