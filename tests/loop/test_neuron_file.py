import numpy as np
import pytest

from ndtc.models.closed_loop.neuron_file import MAX_BYTES, read_neurons
from ndtc.support.errors import NdtcError

CLEAN = "0.6,-0.8,3.5,76.25\n-1,0,0,40\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        '"0,6","-0,8","3,5","76,25"\n-1,0,0,40',
        "Session 3, left array\n\nDir X,Dir Y,Min rate,Max rate\n" + CLEAN + ",,,\n",
        "0,1,2,3\n" + CLEAN,
        "index,cy,cx,lambda_max,lambda_min\n0,-0.8,0.6,76.25,3.5\n1,0,-1,40,0\n",
        ",0.6,-0.8,3.5,76.25,\n\n,-1,0,0,40,\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "n.csv").write_bytes(text.encode())
    neurons = read_neurons(tmp_path / "n.csv")
    np.testing.assert_array_equal(neurons.direction, [0.6 - 0.8j, -1])
    np.testing.assert_array_equal([neurons.low_hz, neurons.high_hz], [[3.5, 0], [76.25, 40]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"0.6,0.8,3,76\n0.6,0.8,3,76\n0.6,0.8,3,76\n0.6,0.8,3", "line 4"),
        (b"0,0.6,0.8,3,76\n", "5 columns"),
        (b"0.6,,3,76\n" + CLEAN.encode(), "line 1: a number is missing"),
        (b"#DIV/0!,0.8,3,76\n" + CLEAN.encode(), "line 1"),
        (b"0.6,0.8,3,76\nNA,NA,NA,NA\n", "line 2"),
        (b"3,76,0.6,0.8\n", "longer than 1"),
        (b"0.6,0.8,76,3\n", "should rise"),
        (b"y,x,rest,peak\n0.6,0.8,3,76\n", "out of order"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        pytest.param(b"1" * (MAX_BYTES + 1), "limit", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "n.csv").write_bytes(content)
    with pytest.raises(NdtcError, match=message):
        read_neurons(tmp_path / "n.csv")


def test_the_challenges_file(data):
    path = data / "ops" / "gc_neuron1.csv"
    np.testing.assert_array_equal(read_neurons(path).high_hz, np.loadtxt(path, delimiter=",")[:, 3])
