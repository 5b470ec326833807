"""The firmware's frame parser and server, built for this machine under the sanitizers."""

import random
import struct
import subprocess

import numpy as np
import pytest
from toy_library import toy_counts, toy_library, toy_outputs

from ndtc.backends.mcu.serial_link import END, ESCAPE, Kind, decode_frame, encode_frame
from ndtc.build.image import server_sources
from ndtc.machine.board import load_board

# The counter moves on by 5 with each reading, and by a further 100 across a step.
MAIN = """
#include <stdio.h>
#include "mcu/frames.h"
#include "mcu/server.h"
void ndtc_send_byte(uint8_t byte) { putchar(byte); }
uint32_t ndtc_cycle_count(void) { static uint32_t now = -300u, calls; return now += ++calls % 3 ? 5 : 105; }
int main(void) { for (int c; (c = getchar()) != EOF;) ndtc_serve((uint8_t)c, 16000000); return 0; }
"""


@pytest.fixture(scope="module", params=[(13, np.uint8), (300, np.uint8), (5, np.float32)], ids=str)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    sources = server_sources(toy_library(*request.param), load_board("microbit"), "ab" * 32) | {
        "main.c": MAIN
    }
    for name, text in sources.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    flags = "-std=c99 -O1 -Wall -Wextra -pedantic -Werror -fsanitize=address,undefined -fno-sanitize-recover"
    units = [name for name in sources if name.endswith(".c")]
    subprocess.run(["gcc", *flags.split(), *units, "-o", "server"], cwd=folder, check=True)

    def answers(*frames):
        line = subprocess.run(folder / "server", input=b"".join(frames), stdout=subprocess.PIPE, check=True)
        return [decode_frame(frame) for frame in line.stdout.split(END) if frame]

    answers.inputs, answers.dtype = request.param
    return answers


def bins(server, steps):
    # 192 and 219 are the bytes that must be escaped.
    values = np.array([0, 1, 192, 219, 220, 255], server.dtype)
    return values[np.minimum(toy_counts(steps, server.inputs, rate=1.5), 5)]


def step_answer(sequence, outputs):
    return Kind.DONE, sequence, struct.pack("<I", 100) + outputs.tobytes()


def test_a_repeated_frame_is_answered_again_but_steps_once(server):
    rows = bins(server, 2)
    first, second = (encode_frame(Kind.STEP_BIN, n, row.tobytes()) for n, row in enumerate(rows))
    one, two = (step_answer(n, outputs) for n, outputs in enumerate(toy_outputs(rows)))
    answers = server(encode_frame(Kind.RESET, 2**32 - 1), first, first, first, second, first)
    assert answers[1:] == [one, one, one, two, (Kind.OUT_OF_SEQUENCE, 0, b"")]


def test_no_step_is_taken_between_a_restart_and_a_reset(server):
    step = encode_frame(Kind.STEP_BIN, 1, bins(server, 1).tobytes())
    greeting, refusal = server(encode_frame(Kind.HELLO, 0), step)
    assert greeting == (Kind.DONE, 0, struct.pack("<3I", 1, 0, 16_000_000) + b"\xab" * 32)
    assert refusal == (Kind.NOT_RESET, 1, b"")


def test_events_add_up_to_counts(server):
    kind, last = "<u2" if server.inputs > 256 else "u1", server.inputs - 1
    beyond, events = (np.array(channels, kind).tobytes() for channels in ([last + 1], [last, 0, last]))
    requests = [encode_frame(Kind.STEP_EVENTS, 1, payload) for payload in (beyond, events)]
    _, refusal, answer = server(encode_frame(Kind.RESET, 0), *requests)
    assert refusal[0] == Kind.MALFORMED
    if server.dtype is np.uint8:
        assert answer == step_answer(1, toy_outputs(np.bincount([last, 0, last])[None])[0])
    else:
        assert answer[0] == Kind.MALFORMED


def mutated(rng, frame):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(frame) + 1)
        patch = rng.choice(
            [b"", END, ESCAPE, rng.randbytes(1), rng.randbytes(rng.randrange(700)), frame[at:]]
        )
        frame = frame[:at] + patch + frame[at + rng.choice([0, 1, 1, 7, 999]) :]
    return frame


def test_mutated_frames_never_change_an_output(server):
    rng, rows = random.Random(0), bins(server, 1000)
    line = [encode_frame(Kind.RESET, 0)]
    for sequence, row in enumerate(rows, 1):
        frame = encode_frame(Kind.STEP_BIN, sequence, row.tobytes())
        line += [*(mutated(rng, frame) for _ in range(10)), END, frame]
    answers = server(*line)
    assert sum(kind == Kind.DAMAGED for kind, _, _ in answers) > 5000
    expected = {step_answer(n, outputs) for n, outputs in enumerate(toy_outputs(rows), 1)}
    assert {answer for answer in answers[1:] if answer[0] != Kind.DAMAGED} == expected


def test_any_content_under_a_good_checksum_gets_one_answer(server):
    rng, size = random.Random(1), server.inputs * np.dtype(server.dtype).itemsize
    line = []
    for _ in range(5000):
        length = rng.choice([0, 1, size - 1, size, size + 1, rng.randrange(2 * size)])
        payload = bytes(byte & rng.choice([1, 255]) for byte in rng.randbytes(length))
        line += [encode_frame(rng.choice([0, 1, 2, 3, 3, 4, 4, 0x80]), rng.randrange(3), payload)]
    answers = server(*line)
    assert len(answers) == len(line)
    assert {kind for kind, _, _ in answers} == {kind for kind in Kind if kind >= Kind.DONE}
