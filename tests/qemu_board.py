"""A board's image under QEMU, with its UART on a loopback port."""

import random
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress


@contextmanager
def qemu(board, image):
    """Yield the port's URL. QEMU is handed a socket that already listens, so there is no race to connect."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uart = f"socket,id=uart,fd={listener.fileno()},server=on,wait=off"
        command = ["qemu-system-arm", "-M", board.qemu, "-nodefaults", "-display", "none", "-nic", "none"]
        command += ["-chardev", uart, "-serial", "chardev:uart", "-kernel", image]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
        url = f"socket://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield url
    finally:
        process.kill()
        process.wait()


def connect(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))


@contextmanager
def relay(url, share=0.0):
    """Yield a port that leads to `url`, and corrupts or drops `share` of the bytes each way.

    Appending a URL to the yielded list leads it there instead.
    """

    def spoil(data, rng):
        hit = [
            rng.random() < share and rng.choice([b"", bytes([byte ^ rng.randrange(1, 256)])]) for byte in data
        ]
        return b"".join(data[at : at + 1] if change is False else change for at, change in enumerate(hit))

    def forward():
        outwards, back = random.Random(0), random.Random(1)
        with suppress(OSError), listener.accept()[0] as host, connect(url) as first:
            board = first
            while True:
                ready = select.select([host, board], [], [])[0][0]
                if not (data := ready.recv(4096)):
                    break
                if detours and ready is host:
                    board = connect(detours.pop())
                (board if ready is host else host).sendall(spoil(data, outwards if ready is host else back))
                board.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            board.close()

    detours = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=forward, daemon=True).start()
        yield f"socket://127.0.0.1:{listener.getsockname()[1]}", detours
