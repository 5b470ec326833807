"""From a module to a checked graph: finding out whether it takes a bin, a sequence or a window."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.attention
from torch import nn

from ndtc.frontends.pytorch import surroundings
from ndtc.frontends.pytorch.calling import step_method
from ndtc.frontends.pytorch.instance import private_copy
from ndtc.frontends.pytorch.layouts import MAX_WINDOW, SEQUENCE_AXES, STEP_AXES, Call, Fitting, repeated
from ndtc.frontends.pytorch.sequences import NEEDS_WINDOW, SequenceCapture
from ndtc.frontends.pytorch.stepwise import StepCapture
from ndtc.frontends.scheduling import LooksAhead
from ndtc.graph import Builder, Graph
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

TRIAL_LENGTHS = (11, 13, 67, 263)  # unlikely as a layer's size


def capture(
    module: nn.Module,
    calib: Array,
    step: str | None = None,
    time_axis: int | None = None,
    window: int | None = None,
) -> Graph:
    """The module's step graph, checked against PyTorch on `calib` (time first) and on stress inputs.

    `step` names the method to call for each bin. `time_axis` is the input's, for a module that takes
    sequences. With `window`, each output is the module's on the last so many bins.
    """
    if not isinstance(module, nn.Module):
        raise NdtcError(f"the model is a {type(module).__name__}; expected a torch.nn.Module")
    calib = np.asarray(calib)
    if calib.ndim < 2 or not calib.size:
        raise NdtcError(f"the calibration data has shape {calib.shape}; expected time by channels")
    if window is not None and not 1 <= window <= MAX_WINDOW:
        raise NdtcError(f"--window is {window}; expected from 1 to {MAX_WINDOW:,} bins")
    rows = calib.reshape(len(calib), -1)[:20_000].astype(np.float32)
    with _plain_pytorch():
        private = private_copy(module)
        fitting = Fitting(private, step_method(private, step), calib.shape[1:], time_axis)
        if window:
            return _windowed(fitting, rows, window)
        call = next(fitting.calls(STEP_AXES if time_axis is None else SEQUENCE_AXES, rows[:1]), None)
        graph = StepCapture(private, call, rows, lambda bins: bins[:, None]).graph() if call else None
        if graph and step and time_axis is None:
            return graph
        if sequence := _sequence(fitting, rows, call, graph):
            return sequence.graph()
        stretched = None
        if graph and not graph.memories:
            with suppress(NdtcError):  # it was not written for several bins
                stretched = fitting.stretched_window(rows, graph.output.size)
        if stretched:
            length, doubtful = stretched
            if doubtful:
                raise NdtcError(
                    f"the model runs on one bin and also on a window of {length} with time first; "
                    f"give --window 1 or --window {length}"
                )
            return _inferred_window(fitting, rows, length)
        return graph or _of_fixed_length(fitting, rows)


@contextmanager
def _plain_pytorch() -> Iterator[None]:
    """Without gradients or fused kernels, so that recurrent layers and attention show their parts."""
    fused, fast = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.mha.set_fastpath_enabled(False)
    attention = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.random.fork_rng([]),
            attention,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.backends.mkldnn.enabled = fused
        torch.backends.mha.set_fastpath_enabled(fast)


def _sequence(
    fitting: Fitting, rows: Array, stepped: Call | None, graph: Graph | None
) -> SequenceCapture | None:
    """The module as a sequence model, if that computes something which `graph`, bin by bin, does not."""
    axes: tuple[str, ...] = SEQUENCE_AXES
    if stepped and fitting.channels > 1:
        axes = ("bct", "ct") if stepped.layout.axes.endswith("t") else ("btc", "tbc", "tc")
    lengths = [length for length in TRIAL_LENGTHS if length not in (fitting.channels, *fitting.sizes())]
    candidates: list[SequenceCapture] = []
    for length in lengths[:1] if stepped else lengths:
        for call in () if candidates else fitting.calls(axes, repeated(rows, length)):
            with suppress(NdtcError):  # it takes only some lengths
                candidates.append(SequenceCapture(fitting.module, call, rows, length))
    if graph and graph.memories:
        return _with_more_state(fitting.module, candidates, graph)
    for each in candidates:
        try:
            if not each.links_steps():
                continue
        except LooksAhead as error:
            if graph and fitting.time_axis is None and _is_within_a_bin(error, candidates):
                continue
            raise _explained(fitting.module, error) from None
        if each.axis is not None:
            return each
        if not (graph and _takes_rows_separately(candidates)):
            return each.on_its_first_bins()
    return None if graph else next((each for each in candidates if each.axis is not None), None)


def _with_more_state(
    module: nn.Module, candidates: list[SequenceCapture], graph: Graph
) -> SequenceCapture | None:
    """A module may carry a GRU's state from call to call, and still need a sequence for a convolution."""
    layers = dict(module.named_modules())
    for each in candidates:
        try:
            if (
                each.axis is not None
                and not each.agrees_with(graph)
                and each.mixes_bins()
                and each.links_steps()
            ):
                return each
        except LooksAhead as error:
            # Otherwise it is a step module's statistics over what it takes for a batch.
            explained = _explained(module, error)
            if explained is not error or isinstance(layers.get(error.event.site.layer), nn.Conv1d):
                raise explained from None
        except NdtcError:  # it was not written for several bins
            continue
    return None


def _takes_rows_separately(candidates: list[SequenceCapture]) -> bool:
    """Whether the module treats (rows, channels) as a batch."""
    rows = [each for each in candidates if each.call.layout.axes == "tc" and each.axis is not None]
    return bool(rows) and not rows[0].mixes_bins()


def _is_within_a_bin(error: LooksAhead, candidates: list[SequenceCapture]) -> bool:
    """Whether what seems to look ahead is more likely a reduction over one bin's channels.

    `x / x.sum()` is; so is `softmax(dim=1)` in a module that takes a batch.
    """
    reductions = [event for event in error.path if event.op == "reduce"]
    if any(event.op in ("linear", "conv") and "_hh_" in event.site.layer for event in error.path):
        return False
    return any(event.size == 1 for event in reductions) or (
        bool(reductions) and _takes_rows_separately(candidates)
    )


def _explained(module: nn.Module, error: LooksAhead) -> NdtcError:
    layers = dict(module.named_modules())
    for site in (event.site for event in error.path):
        if getattr(layers.get(site.layer), "bidirectional", False):
            return NdtcError(f"{site} is bidirectional, so it looks into the future; {error.advice}")
        if isinstance(layers.get(site.layer), nn.MultiheadAttention):
            return NdtcError(f"{site} attends to the whole sequence, so it cannot stream; give --window N")
    return error


def _of_fixed_length(fitting: Fitting, rows: Array) -> Graph:
    """A module that takes only one number of bins, which its settings or its layers' sizes give away."""
    named = sorted(int(mark) for mark in surroundings.milestones(fitting.module) if mark.is_integer())
    implied = [size // fitting.channels for size in fitting.sizes() if size % fitting.channels == 0]
    if fitting.channels_taken():
        # With as many bins as the first layer has inputs, it would take time for the channels.
        lengths = [length for length in implied if length != fitting.first_layer_inputs()]
    else:
        lengths = [*implied, *named, *fitting.sizes(), *range(2, 129)]
    for length in (length for length in dict.fromkeys(lengths) if 1 < length <= MAX_WINDOW):
        if call := next(fitting.calls(("btc", "bct", "tbc", "bbct"), repeated(rows, length)), None):
            sequence = SequenceCapture(fitting.module, call, rows, length, is_fixed=True)
            if sequence.axis is not None:
                with suppress(LooksAhead):
                    if sequence.links_steps():
                        return sequence.graph()
            if any(fitting.calls((call.layout.axes,), repeated(rows, length + 1))):
                raise NdtcError(NEEDS_WINDOW)
            return _inferred_window(fitting, rows, length)
    raise fitting.failure(len(rows))


def _inferred_window(fitting: Fitting, rows: Array, length: int) -> Graph:
    graph = _windowed(fitting, rows, length)
    # Data with the wrong channels, or a window that is flattened the other way round, would run too.
    logging.getLogger("ndtc").warning(
        "the model is given the last %d bins of %d channels; --window, --time-axis and --step change that",
        length,
        fitting.channels,
    )
    return graph


def _windows(length: int, rows: Array) -> Array:
    padded = np.pad(rows, ((length - 1, 0), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, length, axis=0).transpose(0, 2, 1)


def _windowed(fitting: Fitting, rows: Array, length: int) -> Graph:
    """The module on the last `length` bins, which are zero before the first."""
    calls = list(fitting.calls((*SEQUENCE_AXES, "bf"), repeated(rows, length)))
    if not calls:
        raise fitting.failure(len(rows))
    captures = [
        SequenceCapture(fitting.module, call, rows, length, is_fixed=True)
        for call in calls
        if "t" in call.layout.axes
    ]
    linked = next((each for each in captures if each.mixes_bins()), None)
    call = linked.call if linked else calls[-1]
    convention = call.convention.on_a_window(linked.axis if linked else None)
    graph = StepCapture(
        fitting.module, replace(call, convention=convention), rows, partial(_windows, length)
    ).graph()
    if length == 1:
        return graph
    b = Builder("window")
    x = b.input(rows.shape[1])
    past = b.state(np.zeros((length - 1) * x.size))
    whole = b.concat([past, x])
    b.update(past, b.slice(whole, x.size, whole.size))
    fed = graph.rewrite(lambda node, original: whole if original is graph.input else None, b.updates)
    return replace(fed, input=x)
