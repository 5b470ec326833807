"""Finds integrators and spiking neurons by what their updates compute."""

from dataclasses import dataclass, replace

import numpy as np

from ndtc.graph import Node, ops
from ndtc.graph.operations import Array
from ndtc.interchange.nir.algebra import (
    ROUNDING,
    Expansion,
    Polynomial,
    add,
    coefficient,
    constant,
    crossing,
    is_constant,
    split,
    variable,
)

# Moving a late subtraction before the decay divides it by the decay, which must not cost precision.
LEAST_DECAY_TO_UNDO = 0.05


@dataclass(frozen=True)
class Neuron:
    """`v = decay * v + drive`; then, where `v > threshold`, a spike and a reset."""

    decay: Array
    drive: Polynomial
    threshold: Array | None = None
    reset: str = "zero"
    v_reset: Array | float = 0.0
    v_initial: Array | float = 0.0


def find_integrators(expansion: Expansion) -> dict[Node, Neuron]:
    """The states that decay and add something up, whatever that is."""
    found = {state: _integrator(state, update) for state, update in expansion.updates.items()}
    return {state: neuron for state, neuron in found.items() if neuron and state.op is ops.STATE}


def find_spiking_neurons(expansion: Expansion) -> dict[Node, Neuron]:
    """The comparisons that are the spikes of a neuron that resets."""
    found = {}
    for spikes, test in expansion.tests.items():
        for monomial in test:
            if len(monomial) == 1 and (state := next(iter(monomial))).op is ops.STATE:
                neuron = _resets_at_once(expansion, state, spikes) or _resets_late(expansion, state, spikes)
                if neuron:
                    found[spikes] = neuron
    return found


def strict_level(expansion: Expansion, test: Node, level: Array) -> Array:
    """NIR's comparisons are strict. `v >= level` is `v >` the float just below it."""
    level = level.astype(np.float32)
    if test not in expansion.inclusive:
        return level
    return np.minimum(np.nextafter(level, -np.inf), level - np.finfo(np.float32).tiny)


def _integrator(state: Node, update: Polynomial) -> Neuron | None:
    drive, feedback = split(update, state)
    decay = coefficient(feedback)
    if feedback and is_constant(feedback) and np.all((decay >= 0) & (decay <= 1 + ROUNDING)):
        return Neuron(np.minimum(decay, 1), drive)
    return None


def _level(expansion: Expansion, test: Node, value: Polynomial) -> Array | None:
    level = crossing(expansion.tests[test], value)
    return None if level is None else strict_level(expansion, test, level)


def _stored_tests(expansion: Expansion, state: Node) -> dict[Node, Array]:
    """The comparisons of the stored membrane alone, with their levels."""
    levels = {test: _level(expansion, test, variable(state)) for test in expansion.tests}
    return {test: level for test, level in levels.items() if level is not None}


def _resets_at_once(expansion: Expansion, state: Node, spikes: Node) -> Neuron | None:
    """The state is the membrane after its reset."""
    update, test = expansion.updates[state], expansion.tests[spikes]
    # snnTorch also tests the stored membrane. Suppose that such a test never fires, then prove it.
    idle = {other: level for other, level in _stored_tests(expansion, state).items() if other is not spikes}
    for other in idle:
        update, test = split(update, other)[0], split(test, other)[0]
    charged, jump = split(update, spikes)
    neuron, level = _integrator(state, charged), crossing(test, charged)
    if not jump or neuron is None or level is None:
        return None
    threshold = strict_level(expansion, spikes, level)
    neuron = replace(neuron, threshold=threshold)
    if is_constant(after := add(charged, jump)):
        highest = np.maximum(np.maximum(threshold, coefficient(after)), 0).astype(np.float32)
        if all(np.all(highest <= level) for level in idle.values()):
            return replace(neuron, v_reset=coefficient(after))
    elif is_constant(jump) and not idle:
        return _subtracting(neuron, -coefficient(jump))
    return None


def _resets_late(expansion: Expansion, state: Node, spikes: Node) -> Neuron | None:
    """The state is the membrane before its reset, which the next step makes."""
    update = expansion.updates[state]
    threshold = _level(expansion, spikes, update)
    if threshold is None:
        return None
    last_spikes = [
        test
        for test, level in _stored_tests(expansion, state).items()
        if np.allclose(level, threshold, rtol=ROUNDING, atol=0) and np.all(level >= 0)
    ]
    last_spikes += [
        memory
        for memory, kept in expansion.updates.items()
        if memory.attrs.get("steps", 1) == 1 and not add(kept, variable(spikes), -1)
    ]
    for spiked in last_spikes:
        charged, jump = split(update, spiked)
        neuron = _integrator(state, charged)
        if not jump or neuron is None:
            continue
        neuron = replace(neuron, threshold=threshold)
        if is_constant(jump):
            if np.all(neuron.decay >= LEAST_DECAY_TO_UNDO) and np.all(coefficient(jump) < 0):
                return _subtracting(neuron, -coefficient(jump) / neuron.decay)
        elif is_constant(after := add(jump, variable(state), neuron.decay)):
            forgets = neuron.decay == 0
            if not np.any(forgets & (coefficient(after) != 0)):
                return replace(neuron, v_reset=coefficient(after) / (neuron.decay + forgets))
    return None


def _subtracting(neuron: Neuron, amount: Array) -> Neuron:
    """Other tools subtract the threshold. So count the voltage from where the threshold is `amount`."""
    assert neuron.threshold is not None
    offset = coefficient(add(constant(amount), constant(neuron.threshold), -1))
    drive = add(neuron.drive, constant(offset * (1 - neuron.decay)))
    return Neuron(neuron.decay, drive, neuron.threshold + offset, "subtract", v_initial=offset)
