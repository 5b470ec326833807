import numpy as np
import pytest
from recording_files import COUNTS, VEL, WIDTH, spike_times

from ndtc import NdtcError
from ndtc.recordings import load_recording
from ndtc.recordings.tables import read_table

ROWS = [
    f"{i * WIDTH:.2f},{a},{b},{c},{x},{y}"
    for i, ((a, b, c), (x, y)) in enumerate(zip(COUNTS, VEL, strict=True))
]
HEADER = "time,ch1,ch2,ch3,vel_x,vel_y"
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def csv(tmp_path):
    def save(text):
        (tmp_path / "r.csv").write_bytes(text.encode())
        return tmp_path / "r.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n,,,,,\n\n"),
        "Session 3,,,,,\nExported,2026\n" + CLEAN + "end of file\n",
        "# " + CLEAN,
        CLEAN.replace(HEADER, "Time (s),CH1,CH2,CH3,Vel X (cm/s),Vel Y (cm/s)"),
        CLEAN.replace(HEADER, "t,x1,x2,x3,y1,y2"),
        CLEAN.replace(HEADER, "t,1,2,3,vx,vy"),
        CLEAN.replace(HEADER, HEADER + "\ns,n,n,n,cm/s,cm/s"),
        "\n".join([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
        "\n".join([f",{HEADER},remark", *(f"{i},{row},left" for i, row in enumerate(ROWS))]),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split()),
        "\n".join(",".join([*line.split(",")[:4], *line.split(",")[:3:-1]]) for line in CLEAN.split()),
    ],
    ids=range(18),
)
def test_however_it_was_saved_it_is_the_same_recording(csv, text):
    recording = load_recording(csv(text))
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_array_equal(recording.behaviour, VEL)
    assert recording.bin_s == WIDTH


@pytest.mark.parametrize("header", ["", "0,1,2,3,4,5\n"])
def test_bare_counts_keep_their_first_row(csv, header):
    counts = np.c_[COUNTS, COUNTS]
    recording = load_recording(csv(header + "\n".join(",".join(map(str, row)) for row in counts)))
    np.testing.assert_array_equal(recording.counts, counts)
    assert recording.channels is None


@pytest.mark.parametrize(
    ("header", "channels", "behaviours"),
    [
        ("sbp1 sbp2 joy_x joy_y", "sbp1 sbp2", "joy"),
        ("a b stick_y stick_x", "a b", "stick"),
        ("ch1 ch2 pedal aux1 aux2", "ch1 ch2", "pedal aux"),
        ("site1 site2 site3 pedal", "site1 site2 site3", "pedal"),
        ("M1_1 M1_2 M1_3 PMd_1 pedal", "M1_1 M1_2 M1_3 PMd_1", "pedal"),
        ("tx1 tx2 sbp1 sbp2", "tx1 tx2 sbp1 sbp2", ""),
        ("Fp1 Fp2 C3 C4 Cz Pz", "Fp1 Fp2 C3 C4 Cz Pz", ""),
    ],
)
@pytest.mark.parametrize("value", ["1", "0.5"])
def test_only_neural_columns_are_inputs(csv, header, channels, behaviours, value):
    recording = load_recording(csv("\n".join([header, *[" ".join([value] * len(header.split()))] * 3])))
    assert (recording.channels, recording.behaviours) == (tuple(channels.split()), tuple(behaviours.split()))


def test_a_list_of_spikes(csv):
    trains = spike_times(np.arange(len(COUNTS)) * WIDTH)
    rows = [f"{unit},{time}" for unit, train in enumerate(trains) for time in train]
    np.testing.assert_array_equal(load_recording(csv("\n".join(["unit,time", *rows]))).counts, COUNTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n", "line 3: column 'b' is empty"),
        ("1,x,3,0\n4,5,6,0\n7,8,9,0\n", "line 1, column 2: 'x' is not a number"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3: it has 2 cells"),
        ("a;b\n1,234;2\n3;4\n", "thousands"),
        ("a,b\n1,2\nstopped here\n3,4\n5,6\n", "line 3: expected numbers"),
        ("\n".join(ROWS), "add a header"),
        ("\n".join([HEADER, *ROWS[::-1]]), "sort the rows"),
        ("a,b,c\n#DIV/0!,2,3\n4,5,6\n", "line 2, column 1"),
        ("a,b,c\n1,2,3\n4,five,6\n", "line 3, column 2"),
        ("time,unit\nabout 0.1,2\n0.2,1\n0.3,2\n0.4,1\n", "line 2, column 1"),
        ("sample,unit\n300,2\n750,1\n810,2\n", "a row for each spike"),
        (HEADER, "no rows of numbers"),
        ("a\0,\0b\0", "UTF-8"),
    ],
    ids=range(13),
)
def test_what_is_doubtful_is_refused_with_its_cause(csv, text, message):
    with pytest.raises(NdtcError, match=message):
        load_recording(csv(text))


def test_a_headerless_table_with_a_title(csv):
    table = read_table(csv("Neurons\n\n0,5;-1;3,25\n1;2;3\n"))
    assert (table.header, table.values.tolist(), table.lines.tolist()) == (
        None,
        [[0.5, -1, 3.25], [1, 2, 3]],
        [3, 4],
    )
