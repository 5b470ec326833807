"""Requests and answers over a serial line that may damage or lose bytes. See docs/serial-protocol.md."""

import os
import re
import secrets
import socket
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import serial
from serial import rfc2217
from serial.urlhandler import protocol_socket

from ndtc.support.errors import NdtcError

END, ESCAPE = b"\xc0", b"\xdb"
ESCAPED_END, ESCAPED_ESCAPE = ESCAPE + b"\xdc", ESCAPE + b"\xdd"
HEADER = struct.Struct("<BI")  # kind, sequence number
FRAMING_BYTES = 2 + HEADER.size + 4
BITS_PER_BYTE = 10

POLL_S = 0.003
# When to ask again: after a damaged frame, inside an unfinished one (USB adapters pause), and in silence.
QUIET_S, UNFINISHED_S, SILENCE_S = 0.002, 0.03, 0.2
PATIENCE_S = 5.0


class Kind(IntEnum):
    HELLO = 1
    RESET = 2
    STEP_BIN = 3
    STEP_EVENTS = 4
    DESCRIBE_BLOCK = 5
    BLOCK_PART = 6
    SWITCH_BLOCK = 7
    DONE = 0x80
    DAMAGED = 0x81
    NOT_RESET = 0x82
    OUT_OF_SEQUENCE = 0x83
    MALFORMED = 0x84


REFUSALS = {
    Kind.NOT_RESET: "restarted and lost the decoder's state; check its power, then start again",
    Kind.OUT_OF_SEQUENCE: "is out of step: it missed a bin, or another program is using it; start again",
    Kind.MALFORMED: "did not understand a request; deploy and flash the decoder again",
}


class Refused(NdtcError):
    """A whole request that the board would not carry out."""


def encode_frame(kind: int, sequence: int, payload: bytes = b"") -> bytes:
    content = HEADER.pack(kind, sequence) + payload
    content += zlib.crc32(content).to_bytes(4, "little")
    return END + content.replace(ESCAPE, ESCAPED_ESCAPE).replace(END, ESCAPED_END) + END


def decode_frame(escaped: bytes) -> tuple[int, int, bytes] | None:
    """The kind, sequence number and payload of what lay between two ENDs, or None if it is damaged."""
    frame = escaped.replace(ESCAPED_END, END).replace(ESCAPED_ESCAPE, ESCAPE)
    content, checksum = frame[:-4], frame[-4:]
    if len(content) < HEADER.size or zlib.crc32(content) != int.from_bytes(checksum, "little"):
        return None
    kind, sequence = HEADER.unpack_from(content)
    return kind, sequence, content[HEADER.size :]


class Link:
    """One request at a time, sent again until its own answer arrives whole."""

    def __init__(self, url: str, baud: int) -> None:
        self.url = url
        self.resent_frames = 0
        self._byte_s = BITS_PER_BYTE / baud
        # A random start keeps what an earlier program left on the line from passing as our answer.
        self._sequence = secrets.randbits(32)
        self._bytes_heard = 0
        try:
            self._port = serial.serial_for_url(url, baud, timeout=POLL_S, exclusive=True, do_not_open=True)
            # An RFC 2217 port refuses this setting. Its socket has a time limit of its own.
            if not isinstance(self._port, rfc2217.Serial):
                self._port.write_timeout = PATIENCE_S
            self._port.open()
        except (OSError, ValueError, NotImplementedError, re.error) as error:
            raise NdtcError(
                f"cannot open the port {url}: {error}; give a device such as /dev/ttyACM0 or COM3, "
                "or a URL such as socket://localhost:5555"
            ) from error
        self._socket = None
        if isinstance(self._port, protocol_socket.Serial) and hasattr(socket, "TCP_QUICKACK"):
            self._socket = socket.socket(fileno=os.dup(self._port.fileno()))

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For requests that stand outside the steps' sequence, which then goes on where it was."""
        steps, self._sequence = self._sequence, secrets.randbits(32)
        try:
            yield
        finally:
            self._sequence = steps

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._port.close()

    def request(self, kind: Kind, payload: bytes = b"", answer_bytes: int = 0) -> bytes:
        """The answer's payload. `answer_bytes`, its usual length, only saves waiting."""
        # A number is never used twice, even after a failure, so no answer can belong to another bin.
        self._sequence = (self._sequence + 1) & 0xFFFF_FFFF
        frame = encode_frame(kind, self._sequence, payload)
        answer_bytes += FRAMING_BYTES
        deadline = time.monotonic() + PATIENCE_S + 4 * (len(frame) + answer_bytes) * self._byte_s
        self._bytes_heard = 0
        try:
            while (answer := self._exchange(frame, answer_bytes, deadline)) is None:
                if time.monotonic() > deadline:
                    raise NdtcError(f"the board at {self.url} {self._diagnosis()}")
                self.resent_frames += 1
        except OSError as error:
            raise NdtcError(f"lost the board at {self.url}: {error}") from error
        return answer

    def _exchange(self, frame: bytes, answer_bytes: int, deadline: float) -> bytes | None:
        """Send the frame once. None means that it is time to send it again."""
        self._port.write(frame)
        sent = time.monotonic() + len(frame) * self._byte_s
        if self._socket:
            # QEMU sends a byte, then holds the rest until TCP acknowledges it, which Linux delays by 40 ms.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        give_up, unfinished, damaged = sent + SILENCE_S, b"", False
        while True:
            missing = answer_bytes - len(END + unfinished) if unfinished else answer_bytes
            chunk = self._port.read(max(1, missing))
            self._bytes_heard += len(chunk)
            *frames, unfinished = (unfinished + chunk).split(END)
            for escaped in filter(None, frames):
                kind, sequence, payload = decode_frame(escaped) or (Kind.DAMAGED, 0, b"")
                if kind == Kind.DAMAGED:
                    damaged = True
                elif sequence == self._sequence and kind == Kind.DONE:
                    return payload
                elif sequence == self._sequence and kind in REFUSALS:
                    raise Refused(f"the board at {self.url} {REFUSALS[Kind(kind)]}")
            now = time.monotonic()
            if chunk:
                # The board cannot listen while it talks, so asking again waits for a quiet line.
                give_up = max(now, sent) + (UNFINISHED_S if unfinished else QUIET_S if damaged else SILENCE_S)
            if now > min(give_up, deadline):
                return None

    def _diagnosis(self) -> str:
        if self._bytes_heard:
            return (
                f"sent {self._bytes_heard:,} bytes but no whole answer in {PATIENCE_S:g} s: the line is too "
                "noisy, the baud rate is wrong, or it runs other firmware"
            )
        return f"did not answer in {PATIENCE_S:g} s; check the wiring, and that ndtc's firmware is flashed"
