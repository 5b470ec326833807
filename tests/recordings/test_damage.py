import struct

import h5py
import numpy as np
import pytest
import scipy.io
from recording_files import COUNTS, VEL, cell, save_nlb, save_v5, save_v73, xds

from ndtc import NdtcError
from ndtc.recordings import load_recording
from ndtc.support.hdf5 import open_hdf5

WRITERS = {
    "r.npz": lambda path: np.savez(path, counts=COUNTS, vel=VEL, bin_s=0.02),
    "r.npy": lambda path: np.save(path, COUNTS[:5]),
    "plain.mat": lambda path: scipy.io.savemat(path, xds()),
    "packed.mat": lambda path: save_v5(path, xds()),
    "v73.mat": lambda path: save_v73(path, xds()),
    "r.nwb": save_nlb,
    "r.csv": lambda path: np.savetxt(path, np.c_[COUNTS, VEL][:9], "%g", ",", header="a,b,c,vx,vy"),
}


def damaged(original, rng):
    data = bytearray(original)
    if rng.random() < 0.2:
        return data[: rng.integers(len(data))]
    for position in rng.integers(len(data), size=rng.integers(1, 6)):
        data[position] = rng.integers(256)
    return data


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_loads_or_gets_one_line(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    original, rng, refusals = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(40 if name in ("v73.mat", "r.nwb") else 150):
        path.write_bytes(damaged(original, rng))
        try:
            load_recording(path)
        except NdtcError as error:
            refusals.append(str(error))
    assert refusals
    assert all(name in message and "\n" not in message for message in refusals)


@pytest.mark.parametrize("name", ["absent.npz", "folder", "notes.md"])
def test_what_is_no_recording(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "notes.md").write_text("1,2")
    with pytest.raises(NdtcError, match=name):
        load_recording(tmp_path / name)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_reaches_no_other_file(tmp_path, way):
    other, path = str(save_nlb(tmp_path / "other.nwb")), save_nlb(tmp_path / "r.nwb")
    with h5py.File(path, "r+") as file:
        shape = file["units/spike_times"].shape
        del file["units/spike_times"]
        if way == "link":
            file["units/spike_times"] = h5py.ExternalLink(other, "units/spike_times")
        elif way == "storage":
            file.create_dataset("units/spike_times", shape, "u1", external=[(other, 0, shape[0])])
        else:
            layout = h5py.VirtualLayout(shape, "f8")
            layout[:] = h5py.VirtualSource(other, "units/spike_times", shape)
            file.create_virtual_dataset("units/spike_times", layout)
    with pytest.raises(NdtcError, match="another file"):
        load_recording(path)
    with pytest.raises(NdtcError, match="another file"), open_hdf5(path, "a test file", whole=10**6):
        pass


def test_absurd_sizes_are_refused(tmp_path):
    path = save_nlb(tmp_path / "r.nwb")
    with h5py.File(path, "r+") as file:
        file["units/obs_intervals"][1, 1] = 1e12
    with pytest.raises(NdtcError, match="limits are"):
        load_recording(path)
    with h5py.File(path, "r+") as file:
        del file["units/spike_times"]
        file.create_dataset("units/spike_times", (10**12,), "f8", chunks=(10,))
    with pytest.raises(NdtcError, match="limit is"):
        load_recording(path)
    scipy.io.savemat(path := tmp_path / "r.mat", {"spikes": cell([1.0] * 7)})
    path.write_bytes(path.read_bytes().replace(struct.pack("<ii", 1, 7), struct.pack("<ii", 50_000, 50_000)))
    with pytest.raises(NdtcError, match="declares shape"):
        load_recording(path)


def test_a_heap_on_which_the_library_never_returns(tmp_path, monkeypatch):
    path = save_nlb(tmp_path / "r.nwb")
    with h5py.File(path, "r+") as file:
        file["units/unit_name"] = ["a", "b", "c"]
    assert load_recording(path).channels == ("a", "b", "c")
    data = bytearray(path.read_bytes())
    data[data.index(b"GCOL") + 24] = 200
    path.write_bytes(data)
    monkeypatch.setattr("ndtc.recordings.sources.LEAST_SECONDS", 0.2)
    with pytest.raises(NdtcError, match="damaged"):
        load_recording(path)


def test_a_cycle_of_groups_is_refused_before_a_library_walks_it(tmp_path):
    with h5py.File(tmp_path / "loop.h5", "w") as file:
        file["a/b"] = h5py.SoftLink("/a")
    with pytest.raises(NdtcError, match="linked twice"), open_hdf5(tmp_path / "loop.h5", "a test file", 100):
        pass
