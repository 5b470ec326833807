import os
import signal
import sys

import pytest

from ndtc import NdtcError
from ndtc.support.isolation import read_isolated

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def spin():
    while True:
        pass


@pytest.mark.parametrize("read", [spin, lambda: os.kill(os.getpid(), signal.SIGSEGV)])
def test_a_reader_that_hangs_or_crashes_is_one_line(read):
    with pytest.raises(NdtcError, match=r"a\.nir is damaged"):
        read_isolated(read, "a.nir", 0.2)


def test_results_and_errors_come_back():
    assert read_isolated(lambda: bytes(1 << 20), "a.nir", 5) == bytes(1 << 20)
    with pytest.raises(ZeroDivisionError):
        read_isolated(lambda: 1 / 0, "a.nir", 5)
