"""Reading NIR files. Their equations are in continuous time; a step is one forward-Euler step of `dt`."""

import itertools
import math

from ndtc.frontends.capture import Captured
from ndtc.frontends.expected import Expected
from ndtc.frontends.nir.file import Network, load_network
from ndtc.frontends.nir.neurons import RESETS, needs_dt, needs_reset
from ndtc.frontends.nir.wiring import build_graph
from ndtc.graph import Interpreter
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

USUAL_STEPS = (1e-4, 1e-3, 1.0)  # snnTorch's; Norse's and Rockpool's; Sinabs's


class NirModel:
    """`dt` and `reset` override the file's own."""

    def __init__(self, path: PathLike, dt: float | None = None, reset: str | None = None) -> None:
        if dt is not None and not 0 < dt < math.inf:
            raise NdtcError(f"--dt is {dt}; expected a positive number of seconds")
        if reset is not None and reset not in RESETS:
            raise NdtcError(f"--reset is {reset!r}; expected zero or subtract")
        self.network, self.reset = load_network(path), reset
        self.dt = dt or self.network.dt
        # The dt of another tool's file is a convention of that tool, and seldom the width of a bin.
        self.bin_s = None if dt else self.network.bin_s

    def read(self, calib: Array | None = None, expected: Expected | None = None) -> Captured:
        """With `expected`, what the file does not say is whatever comes closest to that."""
        if expected is None:
            return self._built(self.dt, self.reset)
        errors, failure = {}, None
        for dt, reset in itertools.product(
            [self.dt] if self.dt else (None, *USUAL_STEPS), [self.reset] if self.reset else (None, *RESETS)
        ):
            try:
                captured = self._built(dt, reset)
            except NdtcError as error:
                failure = error
                continue
            if captured.graph.input.size != expected.inputs.shape[1]:
                return captured
            errors[captured] = expected.error(Interpreter(captured.graph).run(expected.inputs))
        if failure and not errors:
            raise failure
        return min(errors, key=errors.__getitem__)

    def _built(self, dt: float | None, reset: str | None) -> Captured:
        _ask_for_what_is_missing(self.network, dt, reset)
        call = (
            "its equations, one forward-Euler step a bin"
            + (f", with dt = {dt:g}" if dt else "")
            + (f", and reset: {reset}" if reset else "")
        )
        return Captured(build_graph(self.network, dt or math.nan, reset), call)


def _ask_for_what_is_missing(network: Network, dt: float | None, reset: str | None) -> None:
    questions, flags = [], []
    timed = [entry for entry in network.entries.values() if needs_dt(entry)]
    if timed and dt is None:
        questions.append(f"the time step of {timed[0]}")
        flags.append("--dt SECONDS (snnTorch writes its files for 1e-4, Sinabs for 1)")
    resetting = [entry for entry in network.entries.values() if needs_reset(entry, dt)]
    if resetting and reset is None:
        questions.append(f"how {resetting[0]} resets")
        flags.append("--reset zero or --reset subtract")
    if questions:
        raise NdtcError(f"{network.path} does not say {' or '.join(questions)}; pass {', and '.join(flags)}")
