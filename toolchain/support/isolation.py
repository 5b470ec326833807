"""Reading a file in a process of its own: on some damaged files the HDF5 library crashes or never returns."""

import faulthandler
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike


def read_isolated[Result](read: Callable[[], Result], path: PathLike, seconds: float) -> Result:
    """What `read` returns or raises within so much processor time. Windows cannot fork, so reads in place."""
    if sys.platform == "win32":
        return read()
    receiving, sending = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it uses no other thread
        child = os.fork()
    if not child:
        _answer(read, sending, seconds)
    os.close(sending)
    try:
        with os.fdopen(receiving, "rb") as pipe:
            result = pickle.load(pipe)  # our own; nothing in the file is a pickle
    except EOFError, pickle.UnpicklingError:
        raise NdtcError(f"{path} is damaged: the library that reads it crashed or did not finish") from None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if isinstance(result, Exception):
        raise result
    return result


def _answer(read: Callable[[], object], descriptor: int, seconds: float) -> None:
    try:
        faulthandler.disable()
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            result = read()
        except Exception as error:
            result = error
        with os.fdopen(descriptor, "wb") as pipe:
            pickle.dump(result, pipe, pickle.HIGHEST_PROTOCOL)
    finally:
        os._exit(0)
