"""PyTorch modules, captured as they are written."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ndtc.frontends.capture import Captured, checked_rows, trace
from ndtc.frontends.convention import Convention, Options, repeated, run_loop
from ndtc.frontends.expected import EXACT, Expected
from ndtc.frontends.finder import Unreproduced, find_convention, miss
from ndtc.frontends.pytorch.contents import Snapshot
from ndtc.frontends.pytorch.instance import borrowed
from ndtc.frontends.pytorch.leftovers import Leftovers, drop_batch
from ndtc.frontends.pytorch.model import TorchModel
from ndtc.frontends.scheduling import LooksAhead
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

STIRRING_STEPS = 100


def read_module(
    module: nn.Module,
    options: Options,
    as_made: Mapping[str, Any],
    calib: Array,
    expected: Expected | None = None,
) -> Captured:
    """The module's step graph, checked against the module. `as_made` has what a checkpoint replaced."""
    rows = checked_rows(np.asarray(calib), options)
    with borrowed(module) as module:
        model = TorchModel(module, rows, np.shape(calib)[1:], options)
        batched = drop_batch(module, model.run_first)
        model.reset_state = Snapshot(module)
        convention, leftovers = _from_reset(model, expected, as_made)
        if stale := [path for path in batched if path in leftovers.held]:
            raise NdtcError(
                f"the model holds '{stale[0]}' for a whole batch, left by an earlier call; "
                "clear it in a reset() method, or export a model that has not run"
            )
        try:
            graph = trace(model, convention)
        except LooksAhead as error:
            raise model.explained(error) from None
    call = convention.described(model, options)
    return Captured(graph, "; ".join([call, *leftovers.described()]))


def _from_reset(
    model: TorchModel, expected: Expected | None, as_made: Mapping[str, Any]
) -> tuple[Convention, Leftovers]:
    """Which attributes are state shows only once the model runs, so it may take a second search."""
    options, is_settled = model.options, model.options.start == "held"
    try:
        convention = find_convention(model, options, expected)
        is_settled |= expected is not None and miss(model, convention, expected) <= EXACT
    except Unreproduced as error:
        if is_settled or not error.runnable:
            raise
        convention = error.runnable

    def run_from_here() -> Array:
        reset_state, model.reset_state = model.reset_state, Snapshot(model.module)
        try:
            return run_loop(model, convention, repeated(model.calib, STIRRING_STEPS))
        finally:
            model.reset_state = reset_state

    model.reset_state.restore()
    leftovers = Leftovers(model.module, run_from_here)
    if not is_settled:
        leftovers.start_afresh(as_made, bool(options.start or expected), "B" in convention.layout.axes)
    if leftovers.replaced or (expected and not is_settled):
        model.reset_state = Snapshot(model.module)
        convention = find_convention(model, options, expected)
    return convention, leftovers
