"""Getting a module's first call to run, whatever arguments it needs, and wiring the calls that follow."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import nn

from ndtc.frontends.convention import ModelFails, Options, Reach, Wiring
from ndtc.frontends.pytorch.feedback import Feedback
from ndtc.frontends.pytorch.signatures import Signature, own_starts, signatures, zero_starts
from ndtc.frontends.pytorch.stepper import Stepper
from ndtc.frontends.pytorch.surroundings import is_number

PATIENCE = 12  # guesses that fail in the same words, which shows that they are not the cause


class WiringSearch:
    """`start` gives a stepper from reset."""

    def __init__(
        self,
        module: nn.Module,
        method: str,
        start: Callable[[Wiring], Stepper],
        options: Options,
        dtype: torch.dtype,
    ) -> None:
        self.start, self.options = start, options
        self._signatures = signatures(module, method)
        self._own = cache(lambda count: own_starts(start(Wiring(())).module, count))
        self._guesses = cache(lambda count: zero_starts(module, count, dtype))
        self._worked: list[tuple[Any, ...]] = []
        self._required: list[str] = []
        # A number may be wanted as a tensor, with or without a row for the batch.
        fixed = options.arguments or {}
        numeric = {
            name: value for name, value in fixed.items() if is_number(value) or isinstance(value, list)
        }
        as_tensors = [
            {name: torch.tensor(value)[rows] for name, value in numeric.items()} for rows in (None, ...)
        ]
        self._fixed = [fixed, *({**fixed, **each} for each in as_tensors if each)]

    @property
    def unfed(self) -> list[str]:
        """The required arguments, if nothing has done for them."""
        return [] if self._worked else self._required

    def wirings(self, x: torch.Tensor, reach: Reach, is_thorough: bool) -> list[Wiring]:
        found, errors = [], []
        for signature in self._signatures:
            try:
                found.append(self._under(signature, x, reach, is_thorough))
            except ModelFails as error:
                errors.append(error)
        if not found:
            raise errors[0]
        # Of the functions that a wrapper may call, those that take state back.
        found = [each for each in found if each[0].state or reach is Reach.EVERY] or found
        wirings = itertools.chain(*found)
        if result := self.options.result:
            wirings = itertools.chain(
                replace(each, outputs=tuple(map(_key, result.split(",")))) for each in wirings
            )
        return list({(*each.state.items(), each.outputs): each for each in wirings}.values())

    def _under(self, signature: Signature, x: torch.Tensor, reach: Reach, is_thorough: bool) -> list[Wiring]:
        free = tuple(
            each for each in signature if each.name not in {*self._fixed[0], *(self.options.side or ())}
        )
        required = [
            each.name for each in free if each.default is each.empty and each.kind != each.VAR_POSITIONAL
        ]
        self._required = self._required or required
        # A default that the model writes to is state, and must not be the function's own.
        defaults = {
            each.name: each.default for each in free if isinstance(each.default, torch.Tensor | list | dict)
        }
        failure = None
        for family, fixed in itertools.product(self._starts(len(required), is_thorough), self._fixed):
            messages: set[str] = set()
            for tried, values in enumerate(family):
                if tried == PATIENCE and len(messages) == 1:
                    break
                first = Wiring(
                    (),
                    {},
                    {**defaults, **dict(zip(required, values, strict=True)), **fixed},
                    parameters=signature,
                )
                try:
                    wirings = self._wired(Feedback(self.start, first, x), free, required, reach)
                except ModelFails as error:
                    messages.add(str(error))
                    # That None does not do for an argument says the least.
                    failure = error if failure is None or "None" in str(failure) else failure
                    continue
                if wirings:
                    self._worked += [values] if not any(values is each for each in self._worked) else []
                    return wirings
                messages.add("")
        raise failure or ModelFails(f"none of its results fits {', '.join(required)}")

    def _starts(self, count: int, is_thorough: bool) -> list[list[tuple[Any, ...]]]:
        if not count:
            return [[()]]
        own, worked = self._own(count), [each for each in self._worked if len(each) == count]
        if any(each is start for each in worked for start in own):
            return [own]
        return [
            own,
            worked,
            *(
                family if is_thorough else family[:3]
                for family in self._guesses(count)[: None if is_thorough else 3]
            ),
        ]

    def _wired(self, feedback: Feedback, free: Signature, required: list[str], reach: Reach) -> list[Wiring]:
        if (stated := self.options.state) is not None:
            wiring = feedback.wiring({name: _key(key) for name, key in stated.items()})
            self.start(wiring)(feedback.x.clone())
            return [wiring] if {*required} <= {name.partition(".")[0] for name in stated} else []
        if reach is Reach.ONE_CALL:
            return feedback.wirings(free, False)[:1] if required else [feedback.wiring({})]
        return feedback.wirings(free, reach is Reach.EVERY)


def _key(stated: str) -> str:
    return "" if stated == "r" else stated
