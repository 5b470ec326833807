"""Which result goes back into which argument, told from how data flows through one call."""

import itertools
from collections.abc import Mapping

import numpy as np

# How far a value has come from a state. Arithmetic only carries it.
ARITHMETIC, CURVE, PRODUCT = 0.001, 1, 10
UNRELATED, STUCK, FIRST, IMPOSSIBLE = 1e3, 1.5e3, 1e5, 1e8
INPUT = "<input>"
MAX_PAIRINGS = 120
Pairing = dict[str, str]
Flow = Mapping[str, Mapping[str, float]]  # for each result, its distance from the input and from each state


def remoteness(distance: float) -> float:
    """Distances that are worth telling apart: carried, then by the layers on the way."""
    return 0 if distance < CURVE else 1 + distance // PRODUCT


def pairings(
    fits: Mapping[str, list[str]], flow: Flow, placed: Pairing, named: Pairing, moving: set[str]
) -> list[Pairing]:
    """The pairing that the model speaks for, and any that it leaves as likely. Empty if there is none.

    `fits` has the results of each state's size. `placed` pairs them by position, and `named` where
    names match. `moving` are the results that leave zero with no input, as a counter does.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    states, results = list(fits), list(flow)

    def distance(state: str, result: str) -> float:
        if flow[result].keys() == {state} and result not in moving:
            return STUCK  # a delayed copy: fed back to its source, it would stay zero
        return flow[result].get(state, UNRELATED)

    def cost(state: str, result: str) -> float:
        far = distance(state, result)
        if result not in fits[state]:
            return IMPOSSIBLE
        # The root favours one state that is carried over two that are merely near.
        evidence = far if far >= UNRELATED else np.sqrt(far // CURVE)
        return evidence + FIRST * (result == results[0]) + ARITHMETIC * (placed.get(state) != result)

    costs = np.array([[cost(state, result) for result in results] for state in states])
    rows, columns = linear_sum_assignment(costs)
    if len(rows) < len(states) or costs[rows, columns].max() >= IMPOSSIBLE:
        return []
    nearest = {states[row]: results[column] for row, column in zip(rows, columns, strict=True)}

    def is_beaten(other: Pairing) -> bool:
        moved = [state for state in states if nearest[state] != other[state]]
        ours, theirs = ([distance(state, each[state]) for state in moved] for each in (nearest, other))
        if not moved or STUCK in theirs:
            return True
        return max(ours) < UNRELATED and (max(theirs) >= UNRELATED or min(ours) < CURVE <= min(theirs))

    if len(set(named.values())) == len(states):
        crossed = set(named.values()) == set(nearest.values()) and named != nearest and is_beaten(named)
        return [named, nearest] if crossed else [named]
    found = [nearest]
    if all(placed.get(state) in fits[state] for state in states) and {*placed.values()} == {
        *nearest.values()
    }:
        found += [] if is_beaten(placed) else [placed]
    for state, spare in itertools.product(states, [key for key in results if key not in nearest.values()]):
        own, other = distance(state, nearest[state]), distance(state, spare)
        as_near = other < own < UNRELATED if spare == results[0] else remoteness(other) <= remoteness(own)
        if spare in fits[state] and as_near and named.get(state) != nearest[state]:
            found.append(nearest | {state: spare})
    return found


def every_pairing(fits: Mapping[str, list[str]]) -> list[Pairing]:
    choices = itertools.islice(itertools.product(*fits.values()), 1000 * MAX_PAIRINGS)
    distinct = (dict(zip(fits, each, strict=True)) for each in choices if len(set(each)) == len(each))
    return list(itertools.islice(distinct, MAX_PAIRINGS))
