"""The linear decoders that labs run, against the better peer on each core."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from measuring import core_board, measure_ours, measure_peers, peer_graph
from skl2onnx import to_onnx
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import table, times
from workloads import data_file

import ndtc
from ndtc.graph.rates import rates
from ndtc.machine.core import cores
from ndtc.models.training import KalmanRecipe, WienerRecipe, fit

MEASURED_STEPS = 100


def _lda(inputs: np.ndarray, labels: np.ndarray) -> ndtc.Decoder:
    lda = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis()).fit(inputs, labels)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lda.onnx")
        path.write_bytes(to_onnx(lda, inputs[:1].astype(np.float32)).SerializeToString())
        return ndtc.export(path, inputs)


def _exported() -> Iterator[tuple[str, ndtc.Decoder, np.ndarray]]:
    from emg_gestures import gestures

    first, later = (ndtc.load_recording(data_file(f"jango/jango_{day}.npz")) for day in (20160626, 20160711))
    for name, recipe in (
        ("Kalman, 96 to 4 states", KalmanRecipe()),
        ("Wiener, 10 bins of 96", WienerRecipe()),
    ):
        yield name, ndtc.export(fit(first, recipe).model, first), later.counts
    octants = np.rint(np.arctan2(*first.required_behaviour().T) * 4 / np.pi).astype(int) % 8
    yield "LDA with softmax, 96 counts to 8", _lda(first.counts, octants), later.counts
    data = data_file("myo/trial_1/R_0_C_0.csv").parents[2]
    yield "LDA with softmax, 8 features to 5", _lda(*gestures(data, [1, 2, 3])), gestures(data, [4])[0][::5]


def summary() -> str:
    return against_peers(_exported())


def against_peers(decoders: Iterable[tuple[str, ndtc.Decoder, np.ndarray]]) -> str:
    """The peers run every layer in every step, so a strided decoder is compared in its busy bins alone."""
    rows = []
    for name, decoder, inputs in decoders:
        rows.append([name])
        for board in map(core_board, cores()):
            result = measure_ours(decoder, inputs[:MEASURED_STEPS], board, bounded=False)
            ours = result.most if rates(decoder.quantized).period > 1 else result.summary.cycles
            best = min(
                peer.cycles for peer in measure_peers(peer_graph(decoder.source), inputs, board).values()
            )
            rows[-1].append(f"{ours:,.0f}, {times(best / ours)}")
    return table(["Cycles, speed-up", *(f"`{core}`" for core in cores())], rows)


if __name__ == "__main__":
    print(summary())
