import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from ndtc import NdtcError
from ndtc.recordings import Recording, load_recording

COUNTS = np.random.default_rng(0).poisson(1.0, (40, 6))
VEL = np.random.default_rng(1).normal(size=(40, 2)).astype(np.float32)


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "r.npz", **arrays)
        return tmp_path / "r.npz"

    return save


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (COUNTS, np.uint8),
        (COUNTS.astype(float), np.uint8),
        (COUNTS > 0, np.uint8),
        (COUNTS * 300, np.uint16),
        (COUNTS - 1.0, np.float32),
        (COUNTS / 4, np.float32),
    ],
)
def test_counts_are_compact_and_features_are_float(values, dtype):
    counts = load_recording(values).counts
    assert counts.dtype == dtype
    np.testing.assert_array_equal(counts, values)


def test_tensors_batches_of_one_and_images():
    import torch

    tensor = torch.tensor(COUNTS, dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(load_recording(tensor[None]).counts, COUNTS)
    images = load_recording(COUNTS.reshape(40, 1, 2, 3))
    assert (images.frame, images.counts.shape) == ((1, 2, 3), (40, 6))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"counts": np.where(COUNTS == 3, np.nan, COUNTS)}, "NaN at bin"),
        ({"counts": COUNTS * 1e300}, "at bin 0"),
        ({"counts": COUNTS - 1}, "negative count"),
        ({"counts": COUNTS.reshape(4, 10, 6)}, "time by channels"),
        ({"counts": COUNTS[:0]}, "empty"),
        ({"counts": COUNTS.astype(complex)}, "real numbers"),
        ({"counts": COUNTS, "vel": VEL[:30]}, "expected 40 rows"),
        ({"counts": COUNTS, "bin_s": -1}, "positive"),
        ({"counts": COUNTS, "dt": 1}, "no clear unit"),
        ({"counts": COUNTS, "channels": ["a", "b"]}, "names 2 channels"),
        ({"a": COUNTS, "b": COUNTS}, "as 'counts'"),
    ],
)
def test_bad_contents_are_named(npz, arrays, message):
    with pytest.raises(NdtcError, match=f"r.npz.*{message}"):
        load_recording(npz(**arrays))


def test_a_pickle_is_never_run(npz, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    objects = np.array([Touches()])
    np.save(tmp_path / "r.npy", objects)
    (tmp_path / "bare.npy").write_bytes(pickle.dumps(Touches()))
    for path in (npz(counts=objects), tmp_path / "r.npy", tmp_path / "bare.npy"):
        with pytest.raises(NdtcError, match=r"pickled|not an \.npy"):
            load_recording(path)
    assert len(load_recording(npz(counts=COUNTS, metadata=objects))) == 40
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("rows", "message"), [(10**12, "limit"), (10**6, "cut short")])
def test_a_declared_size_is_checked_before_reading(tmp_path, rows, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (rows, 96)}
    )
    with zipfile.ZipFile(tmp_path / "r.npz", "w") as archive:
        archive.writestr("counts.npy", header.getvalue())
    with pytest.raises(NdtcError, match=message):
        load_recording(tmp_path / "r.npz")


def test_the_mask_runs_from_go_cue_to_end_of_rewarded_trials(npz):
    trials = {
        "trial_start_s": [0, 1, 2],
        "trial_go_s": [0.3, 1.3, np.nan],
        "trial_end_s": [0.6, 1.6, 2.6],
        "trial_rewarded": [True, False, True],
    }
    assert np.flatnonzero(load_recording(npz(counts=COUNTS, bin_s=0.1, **trials)).mask).tolist() == [3, 4, 5]
    given = np.arange(40) > 35
    np.testing.assert_array_equal(
        load_recording(npz(counts=COUNTS, bin_s=0.1, eval_mask=given, **trials)).mask, given
    )


def test_unmeasured_behaviour_is_not_scored():
    recording = Recording(COUNTS, behaviour=np.where(np.arange(40)[:, None] == 7, np.nan, VEL))
    assert np.flatnonzero(~recording.mask).tolist() == [7]


def test_choosing_the_behaviour(npz):
    path = npz(counts=COUNTS, bin_s=0.1, pos=np.arange(80).reshape(40, 2), grip=VEL)
    np.testing.assert_allclose(load_recording(path).behaviour, 20)
    np.testing.assert_array_equal(load_recording(path, "Grip").behaviour, VEL)
    with pytest.raises(NdtcError, match="it has pos, grip, pos_vel"):
        load_recording(path, "emg")
    with pytest.raises(NdtcError, match="--behaviour from expected"):
        load_recording(npz(counts=COUNTS, expected=VEL)).required_behaviour()


def test_rebinning_is_exact_or_refused():
    recording = Recording(COUNTS * 50, 0.01, behaviour=VEL, mask=np.arange(40) > 0)
    wide = load_recording(recording, bin_s=0.03)
    np.testing.assert_array_equal(wide.counts[1], COUNTS[3:6].sum(axis=0) * 50)
    np.testing.assert_allclose(wide.behaviour[1], VEL[3:6].mean(axis=0))
    assert (len(wide), wide.mask[:2].tolist()) == (13, [False, True])
    for width in (0.025, 0.005):
        with pytest.raises(NdtcError, match="10 ms bins"):
            load_recording(recording, bin_s=width)
    with pytest.raises(NdtcError, match="only counts"):
        load_recording(Recording(VEL, 0.01), bin_s=0.02)


def test_channels_are_matched_by_name(caplog):
    day = Recording(COUNTS[:, :4], channels=("Elec 03", "elec1", "elec9", "elec4"))
    matched = load_recording(day, channels=("elec1", "elec2", "elec3", "elec4"))
    np.testing.assert_array_equal(matched.counts, np.c_[COUNTS[:, 1], np.zeros(40), COUNTS[:, [0, 3]]])
    assert "silent: elec2" in caplog.text


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (("ch0", "ch1", "ch2"), "numbers its channels"),
        (("1", "1", "2"), "two are"),
        (("ch0", "ch2"), "numbers its channels"),
        (("elec0", "elec2"), "numbers its channels"),
        (("ch1", "ch2"), "numbers its channels"),
        (("1", "7", "8"), "lacks 2"),
        (("a", "b", "c"), "no names that match"),
        (("unit3", "unit1", "unit2"), "no names that match"),
        (("elec1", "elec2", "elec3_1", "elec3_2"), "sorts electrode 3"),
    ],
)
def test_doubtful_channel_names_are_refused(own, message):
    with pytest.raises(NdtcError, match=message):
        load_recording(Recording(COUNTS[:, : len(own)], channels=own), channels=("elec1", "elec2", "elec3"))


@pytest.mark.parametrize(
    ("own", "wanted", "columns"),
    [
        ("ch3 ch1", "elec1 elec2 elec3", [1, None, 0]),
        ("elec1 elec2", "elec1 elec2 elec3", [0, 1, None]),
        ("ch1 ch2", "ch0 ch1 ch2", [None, 0, 1]),
        ("unit0 unit1 unit2", "elec0 elec1 elec2", [0, 1, 2]),
    ],
)
def test_names_that_leave_one_reading_are_matched(own, wanted, columns):
    day = Recording(COUNTS[:, : len(own.split())], channels=own.split())
    expected = np.column_stack([np.zeros(40) if each is None else COUNTS[:, each] for each in columns])
    np.testing.assert_array_equal(load_recording(day, channels=wanted.split()).counts, expected)


def test_two_arrays_with_the_same_numbers_are_not_one():
    with pytest.raises(NdtcError, match="no names that match"):
        load_recording(Recording(COUNTS[:, :2], channels=("S1 001", "S1 002")), channels=("M1 001", "M1 002"))


def test_an_npz_needs_no_heavy_import(npz):
    code = "import sys, ndtc.recordings as r; r.load_recording(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, npz(counts=COUNTS)], text=True).split()
    assert not {"scipy", "h5py", "torch"} & set(loaded)
