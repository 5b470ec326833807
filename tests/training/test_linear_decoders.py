import numpy as np
import pytest
import torch
from scipy.io import savemat
from tuned_populations import CHANNELS, day

import ndtc
from ndtc import metrics
from ndtc.models.checkpoints import load_decoder
from ndtc.models.evaluation import evaluate
from ndtc.models.linear_decoders import Kalman, Wiener
from ndtc.models.training import train_on_recording

COUNTS = day(gains=np.arange(CHANNELS) > 0).counts  # the first channel is dead


def whole(model, counts=COUNTS):
    return model.whole(torch.tensor(counts)).numpy()


@pytest.fixture(scope="module")
def lab():
    """A velocity and a constant 1, fitted as Wu et al. do."""
    states = np.c_[day().behaviour, np.ones(len(COUNTS))]
    A, H = np.linalg.lstsq(states[:-1], states[1:])[0].T, np.linalg.lstsq(states, COUNTS)[0].T
    return {
        "A": A,
        "W": np.cov((states[1:] - states[:-1] @ A.T).T),
        "H": H,
        "Q": np.cov((COUNTS - states @ H.T).T),
    }


def kalman_loop(A, W, H, Q):
    x, P = np.array([0.0, 0.0, 1.0]), np.zeros((3, 3))
    for z in COUNTS:
        x, P = A @ x, A @ P @ A.T + W
        K = P @ H.T @ np.linalg.pinv(H @ P @ H.T + Q)
        x, P = x + K @ (z - H @ x), P - K @ H @ P
        yield x, K


def test_a_kalman_filter_from_a_matlab_struct_matches_the_textbook_loop_as_firmware(lab, tmp_path):
    savemat(tmp_path / "kf.mat", {"decoder": {"A": lab["A"], "W": lab["W"], "C": lab["H"], "Q": lab["Q"]}})
    model = Kalman.from_file(tmp_path / "kf.mat", H="C", start=[0, 0, 1], outputs=[1, 0], bin_s=0.05)
    states, gains = map(np.array, zip(*kalman_loop(**lab), strict=True))
    assert model.settings["states"] == 2
    np.testing.assert_allclose(whole(model)[100:], states[100:, [1, 0]], atol=1e-3)
    assert metrics.r2(states[:, [1, 0]], ndtc.export(model, COUNTS).run(COUNTS, "host")) > 0.999
    given = Kalman.from_matrices(lab["A"], H=lab["H"], K=gains[-1], start=[0, 0, 1])
    np.testing.assert_allclose(whole(given)[100:], states[100:], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": None}, "state 2 never changes; give start="),
        ({"Q": np.eye(3)}, r"Q has shape \(3, 3\); expected \(24, 24\)"),
        ({"W": None}, "the matrix W is missing"),
        ({"W": -np.eye(3)}, "W is no covariance"),
        ({"A": np.full((3, 3), np.nan)}, "A should be a matrix of finite numbers"),
        ({"A": 9 * np.eye(3), "H": np.zeros((24, 3))}, "does not settle"),
        ({"outputs": [3]}, "from 0 to 2"),
    ],
)
def test_matrices_that_make_no_kalman_filter_are_refused(lab, change, message):
    with pytest.raises(ndtc.NdtcError, match=message):
        Kalman.from_matrices(**lab | {"start": [0, 0, 1]} | change)


def test_a_wiener_filter_matches_its_loop_in_each_order_of_lags(tmp_path):
    taps, bias = np.random.default_rng(0).normal(size=(3, CHANNELS, 2)), np.array([5.0, -1.0])
    expected = [bias + sum(COUNTS[t - lag] @ taps[lag] for lag in range(min(3, t + 1))) for t in range(300)]
    np.savez(tmp_path / "w.npz", H=np.vstack([bias, taps.swapaxes(0, 1).reshape(-1, 2)]))
    models = [
        Wiener.from_matrices(taps, bias, lags="newest-first"),
        Wiener.from_matrices(taps[::-1].reshape(-1, 2).T, bias, channels=CHANNELS, lags="oldest-first"),
        Wiener.from_matrices(
            taps[::-1].swapaxes(0, 1).reshape(-1, 2), bias, channels=CHANNELS, lags="by-channel"
        ),
        Wiener.from_file(tmp_path / "w.npz", "H", "first", channels=CHANNELS, lags="by-channel-newest-first"),
    ]
    for model in models:
        np.testing.assert_allclose(whole(model, COUNTS[:300]), expected, atol=1e-3)
    assert metrics.r2(expected, ndtc.export(models[-1], COUNTS).run(COUNTS[:300], "host")) > 0.999
    with pytest.raises(ndtc.NdtcError, match="give the order of the 3 lags"):
        Wiener.from_matrices(taps)
    with pytest.raises(ndtc.NdtcError, match='say bias="first" or "last"'):
        Wiener.from_file(tmp_path / "w.npz", "H", channels=CHANNELS)
    with pytest.raises(ndtc.NdtcError, match="has no 'B'; it holds H"):
        Wiener.from_file(tmp_path / "w.npz", "B")


@pytest.mark.parametrize("kind", ["wiener", "kalman"])
def test_a_trained_filter_decodes_and_with_preprocessing_follows_drift(kind, tmp_path):
    first, drifted = day(counts=COUNTS), day(1, bins=600, gains=np.linspace(0.5, 3, CHANNELS))
    scores = []
    for preprocess in (False, True):
        figures = train_on_recording(kind, first, tmp_path / "d.ckpt", preprocess=preprocess)
        assert figures["held_out_r2"] > 0.8
        same, later = evaluate(load_decoder(tmp_path / "d.ckpt"), [first, drifted])
        assert same.scores()["r2"] > 0.8
        scores.append(later.scores()["r2"])
    assert scores[0] < 0.7 < scores[1]
