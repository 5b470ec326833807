"""Reading NIR files. Their equations are in continuous time; a step is one forward-Euler step of `dt`."""

import math

from ndtc.frontends.nir.file import Network, load_network
from ndtc.frontends.nir.neurons import RESETS, needs_dt, needs_reset
from ndtc.frontends.nir.wiring import build_graph
from ndtc.graph import Graph
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

__all__ = ["read_nir"]


def read_nir(path: PathLike, dt: float | None = None, reset: str | None = None) -> tuple[Graph, float | None]:
    """The graph, and its step in seconds where one is known. `dt` and `reset` override the file's own."""
    if dt is not None and not 0 < dt < math.inf:
        raise NdtcError(f"--dt is {dt}; expected a positive number of seconds")
    if reset is not None and reset not in RESETS:
        raise NdtcError(f"--reset is {reset!r}; expected zero or subtract")
    network = load_network(path)
    step_s = dt or network.dt
    _ask_for_what_is_missing(network, step_s, reset)
    return build_graph(network, step_s or math.nan, reset), dt or network.bin_s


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
