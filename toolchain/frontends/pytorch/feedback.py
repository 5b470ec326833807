"""Finding which of a module's results go back into which of its arguments, by trying them there."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

import torch
from torch import nn

from ndtc.frontends.convention import ModelFails, Wiring
from ndtc.frontends.pytorch.contents import slots, tensors_in
from ndtc.frontends.pytorch.flow import Flow
from ndtc.frontends.pytorch.stepper import Stepper, assembled, first_tensor, is_output, parts
from ndtc.frontends.pytorch.surroundings import is_number
from ndtc.frontends.states import CURVE, INPUT, UNRELATED, Pairing, every_pairing, pairings, remoteness

MAX_TRIALS = 300
# An argument's members, each with the result that it takes. The argument itself is "".
Piece = dict[str, str]


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    return {
        key: each
        for key, each in parts(value, path).items()
        if isinstance(each, torch.Tensor) or is_number(each)
    }


def _shape(leaf: Any) -> Any:
    return tuple(leaf.shape) if isinstance(leaf, torch.Tensor) else "number"


def _is_zero(default: Any) -> bool:
    plain = isinstance(default, torch.Tensor | tuple | list | dict | None) or is_number(default)
    return plain and not any(torch.as_tensor(each).any() for each in leaves(default).values())


def _is_unset(parameter: Parameter) -> bool:
    is_optional = parameter.default is not Parameter.empty and not leaves(parameter.default)
    return is_optional or parameter.kind == Parameter.VAR_POSITIONAL


def _argument(port: str) -> str:
    return port.partition(".")[0]


class _Asked:
    """Notes the keys and attributes that it is asked for, and gives the same answer to each."""

    def __init__(self, keys: dict[str, None], answer: Any) -> None:
        self._keys, self._answer = keys, answer

    def __deepcopy__(self, memo: Any) -> _Asked:
        return self

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            raise TypeError(key)
        self._keys[key] = None
        return copy.copy(self._answer)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(torch.Tensor, name):
            raise AttributeError(name)
        return (lambda key, *_: self[key]) if name in ("get", "pop", "setdefault") else self[name]

    def __contains__(self, key: Any) -> bool:
        return True


def _joined(*paths: str) -> str:
    return ".".join(filter(None, paths))


def _detached(value: Any) -> Any:
    """A copy in which no two tensors share a storage."""
    return copy.deepcopy(
        value,
        {
            id(each): each.detach().clone()
            for each in leaves(value).values()
            if isinstance(each, torch.Tensor)
        },
    )


@dataclass
class _Fit:
    """Pieces of the result that some arguments accept, and the ways to pair their members."""

    state: Pairing
    ports: Pairing  # the same, leaf by leaf
    fits: dict[str, list[str]]
    flow: dict[str, dict[str, float]]
    likely: list[Pairing]
    doubtful: set[str]  # arguments

    def wired(self, pairing: Pairing) -> Pairing:
        """Whole pieces where the pairing leaves them whole, since they may grow or have a class."""
        broken = {_argument(port) for port in pairing if pairing[port] != self.ports[port]}
        return {
            **{path: key for path, key in self.state.items() if _argument(path) not in broken},
            **{port: key for port, key in pairing.items() if _argument(port) in broken},
        }


class Feedback:
    """Experiments on one call. `start` gives a stepper from reset, and `first` has that call's arguments."""

    def __init__(self, start: Callable[[Wiring], Stepper], first: Wiring, x: torch.Tensor) -> None:
        self.start, self.first, self.x = start, first, x
        stepper = start(first)
        self.module, self.result = stepper.module, _detached(stepper.call(x.clone()))
        self.parts, self.leaves = parts(self.result), leaves(self.result)
        self.output = next(
            (key for key, each in self.parts.items() if each is None or isinstance(each, torch.Tensor)), ""
        )
        if not self.leaves and self.result is not None:
            first_tensor(self.result)

    def wiring(self, state: Pairing, output: str | None = None) -> Wiring:
        if output is None:
            lists = [
                key
                for key in ("", "0")
                if isinstance(self.parts.get(key), list) and is_output(self.parts[key])
            ]
            stacked = [
                key
                for key in lists
                if not any(f"{each}.".startswith(f"{key}." if key else "") for each in state.values())
            ]
            output = stacked[0] if stacked else self.output
        return replace(self.first, state=state, outputs=(output,))

    def wirings(self, parameters: Sequence[Parameter], every: bool) -> list[Wiring]:
        """`parameters` are those that the user has not fixed."""
        required = {
            each.name
            for each in parameters
            if each.default is each.empty and each.kind != each.VAR_POSITIONAL
        }
        fits = [
            fit for state in self._candidates(parameters, required) if (fit := self._fit(state, parameters))
        ]
        fits += [] if required else [_Fit({}, {}, {}, {}, [{}], set())]
        if every:
            states = [fit.wired(pairing) for fit in fits for pairing in every_pairing(fit.fits)]
            others = [key for key, each in self.parts.items() if is_output(each) and key != self.output]
            return [self.wiring(state, output) for state in states for output in (None, *others[:16])]
        fits = [fit for fit in fits if fit.likely]

        def rank(fit: _Fit) -> tuple[int, int, int, float]:
            """The most state; then not a smaller result that fits by broadcasting; then the nearest."""
            sure = {port: key for port, key in fit.likely[0].items() if _argument(port) not in fit.doubtful}
            size = sum(torch.as_tensor(self.leaves[key]).numel() for key in sure.values())
            return (
                len({*sure.values()} - {self.output}),
                len(sure),
                size,
                -sum(remoteness(fit.flow[key].get(port, UNRELATED)) for port, key in sure.items()),
            )

        best = max(map(rank, fits), default=None)
        found = []
        for fit in (fit for fit in fits if rank(fit) == best):
            for pairing in fit.likely:
                found.append(self.wiring(fit.wired(pairing)))
                # Where the first result is state, one that is left over may be the output.
                spare = [
                    key
                    for key, each in self.leaves.items()
                    if key not in pairing.values() and is_output(each)
                ]
                if self.output in pairing.values() and spare:
                    found.append(self.wiring(fit.wired(pairing), spare[-1]))
        return found

    def _pieces(self, parameter: Parameter) -> list[Piece]:
        """Every part of the result, and the groups that a loop makes of its members: one of each form."""
        pieces = [{"": key} for key in sorted(self.parts, key=lambda key: key in ("", self.output))]
        if not is_number(parameter.default):
            members = [key for key in self.parts if key and "." not in key] or [""]
            further = [key for key in self.leaves if key != self.output]
            groups = [members[1:], members, further]
            groups += [
                list(each)
                for size in (1, 2, 3)
                for each in itertools.permutations([*further[:4], self.output], size)
            ]
            if keys := self._keys_read(parameter):
                pieces.append({key: key for key in keys if key in self.parts})
                pieces += [dict(zip(keys, group, strict=True)) for group in groups if len(group) == len(keys)]
            pieces += [{str(place): key for place, key in enumerate(group)} for group in groups]
        forms: dict[Any, Piece] = {}
        for piece in pieces:
            is_plain = (
                is_output(self.parts[piece[""]]) or is_number(self.parts[piece[""]]) if "" in piece else False
            )
            if self._form(piece) and (
                not is_plain
                if parameter.kind == Parameter.VAR_POSITIONAL
                else is_plain or not is_number(parameter.default)
            ):
                forms.setdefault(self._form(piece), piece)
        return list(forms.values())

    def _keys_read(self, parameter: Parameter) -> list[str]:
        """The members that the module asks an argument for, where it takes a dict or an object."""
        keys: dict[str, None] = {}
        if parameter.kind != Parameter.VAR_POSITIONAL:
            for answer in [0.0, *{_shape(each): each for each in self.leaves.values()}.values()][:5]:
                self._call({parameter.name: _Asked(keys, answer)})
                if not keys:
                    break
        return list(keys)

    def _ports(self, name: str, piece: Piece) -> Pairing:
        return {
            _joined(name, member, inner): _joined(key, inner)
            for member, key in piece.items()
            for inner in leaves(self.parts[key])
        }

    def _form(self, piece: Piece) -> Any:
        return tuple((port, _shape(self.leaves[key])) for port, key in self._ports("", piece).items())

    def _candidates(self, parameters: Sequence[Parameter], required: set[str]) -> Iterator[dict[str, Piece]]:
        """Pieces for the arguments, no more of a shape than there are results."""
        offers = {
            each.name: [
                (piece, Counter(shape for _, shape in self._form(piece))) for piece in self._pieces(each)
            ]
            for each in parameters
            if not isinstance(each.default, bool | str)
        }

        def choices(names: list[str], left: Counter[Any]) -> Iterator[dict[str, Piece]]:
            if not names:
                yield {}
                return
            count = len(tensors_in(self.first.initial.get(names[0])))
            for piece, shapes in offers[names[0]]:
                if shapes <= left and count in (0, shapes.total()):
                    yield from ({names[0]: piece} | others for others in choices(names[1:], left - shapes))
            yield from () if names[0] in required else choices(names[1:], left)

        return filter(
            None,
            itertools.islice(choices(list(offers), Counter(map(_shape, self.leaves.values()))), MAX_TRIALS),
        )

    def _call(self, arguments: Mapping[str, Any], x: torch.Tensor | None = None) -> dict[str, Any] | None:
        try:
            stepper = self.start(replace(self.first, initial={**self.first.initial, **arguments}))
            return _detached(leaves(stepper.call((self.x if x is None else x).clone())))
        except ModelFails:
            return None

    def _fit(self, pieces: dict[str, Piece], parameters: Sequence[Parameter]) -> _Fit | None:
        state = {
            _joined(name, member): key for name, piece in pieces.items() for member, key in piece.items()
        }
        ports = {
            port: key for name, piece in pieces.items() for port, key in self._ports(name, piece).items()
        }
        stepper, x = self.start(self.wiring(state)), self.x.clone()
        stepper.arguments |= assembled({path: _detached(self.parts[key]) for path, key in state.items()})
        given = {port: each for port, each in leaves(stepper.arguments).items() if port in ports}
        try:
            with Flow({INPUT: x, **{port: each for port, each in given.items() if is_output(each)}}) as seen:
                second = leaves(stepper.call(x))
            later = self.start(self.wiring(state))
            shapes = {_shape(each) for _ in range(4) for each in later(self.x.clone()).values()}
        except ModelFails:
            return None
        if not second.keys() >= self.leaves.keys() or len(shapes) > 1:
            return None
        counters = {port: 0.0 for port, each in given.items() if is_number(each)}
        flow = {
            key: seen.distances(each) if is_output(each) else counters if each != self.leaves[key] else {}
            for key, each in second.items()
            if key in self.leaves
        }
        if not all(
            any(_argument(port) == name for each in flow.values() for port in each) for name in pieces
        ):
            return None  # it changes nothing
        fits = {
            port: [each for each in flow if _shape(self.leaves[each]) == _shape(self.leaves[key])]
            for port, key in ports.items()
        }
        # By position: those of a shape take the last results of that shape, in order.
        placed = dict(ports)
        if len(set(ports.values())) < len(ports):
            for port in ports:
                rivals = [each for each in ports if fits[each] == fits[port]]
                placed[port] = fits[port][rivals.index(port) - len(rivals)]
        ends = {port: port.rpartition(".")[2] for port in ports if "." in port}
        named = {
            port: key
            for port, end in ends.items()
            for key in fits[port]
            if key.rpartition(".")[2] == end and not end.isdigit()
        }
        moving = set(flow)
        if any(len(sources) == 1 and INPUT not in sources for sources in flow.values()):
            zeros = assembled({port: self.leaves[key] * 0 for port, key in ports.items()})
            moving = {
                key
                for key, each in (self._call(zeros, x * 0) or self.leaves).items()
                if torch.as_tensor(each).any()
            }
        fit = _Fit(state, ports, fits, flow, pairings(fits, flow, placed, named, moving), set())
        fed = [each for each in parameters if each.name in pieces]
        verdicts = {each.name: self._verdict(each, fit) for each in fed if fit.likely}
        if not fit.likely or "setting" in verdicts.values():
            return replace(fit, likely=[])
        fit.doubtful = {name for name, verdict in verdicts.items() if verdict == "either"}
        unset = [each.name for each in fed if _is_unset(each)]
        if unset and not fit.doubtful and not self._starts_as_given(fit, unset):
            fit.doubtful = set(unset)
        return fit

    def _verdict(self, parameter: Parameter, fit: _Fit) -> str:
        """Whether an argument that a result fits is "state", a "setting", or may be "either"."""
        pairing = fit.likely[0]
        own = {port: key for port, key in pairing.items() if _argument(port) == parameter.name}
        default = parameter.default
        if default is not parameter.empty and not _is_zero(default):
            if tensors_in(default):
                return (
                    "either"
                    if [*map(_shape, tensors_in(default))]
                    == [_shape(self.leaves[key]) for key in own.values()]
                    else "setting"
                )
            return "either" if is_number(default) and self._is_added(parameter, *own.values()) else "setting"
        if {*own.values()} != {self.output} or isinstance(self.module, nn.RNNCellBase):
            return "state"
        # It takes the output, as a side input of that size would.
        (port,) = own
        if default is parameter.empty and fit.flow[self.output].get(port, CURVE) < CURVE:
            return "state"
        others = [key for key in pairing.values() if key != self.output and key in fit.fits[port]]
        return "state" if any(port in fit.flow[key] for key in others) else "either"

    def _is_added(self, parameter: Parameter, key: str) -> bool:
        """Whether a number moves the result alike for any input, as a resting potential does and no gain."""
        moves = []
        for x in (self.x * 0, self.x * 0 + 1):
            low, high = (self._call({parameter.name: parameter.default + more}, x) for more in (0, 1))
            moves.append(torch.as_tensor(high[key] - low[key]) if low and high else torch.zeros(()))
        alike = torch.isclose(moves[0], moves[1], rtol=1e-3) & (moves[0] != 0)
        return key != self.output and bool(alike.float().mean() > 0.5)

    def _starts_as_given(self, fit: _Fit, names: list[str]) -> bool:
        """Whether zeros, or tensors that the module holds, do what leaving these out does, unlike a mask."""
        state = {path: key for path, key in fit.wired(fit.likely[0]).items() if _argument(path) in names}
        arguments = assembled({path: _detached(self.parts[key]) for path, key in state.items()})
        tensors = list(leaves(arguments).values())
        if not all(map(is_output, tensors)):
            return True  # a counter
        held = [
            each.flatten()
            for slot in slots(self.module)
            if isinstance(each := slot.value, torch.Tensor) and each.layout == torch.strided and each.any()
        ]

        def mismatch(chosen: list[torch.Tensor]) -> tuple[int, float]:
            for tensor, value in zip(tensors, chosen, strict=True):
                tensor.copy_(value.reshape(tensor.shape if value.numel() > 1 else ()))
            again = self._call(arguments) or {}
            gaps = [
                float(torch.as_tensor(again[key] * 1.0 - each * 1.0).abs().sum())
                if key in again
                else torch.inf
                for key, each in self.leaves.items()
                if _shape(again.get(key, each)) == _shape(each)
                and (len(again) <= len(self.leaves) or key == self.output)
            ]
            return sum(not gap < 1e-4 for gap in gaps), sum(gaps)

        chosen = [torch.zeros(1)] * len(tensors)
        for place in [*range(len(tensors))] * 2:
            if not mismatch(chosen)[0]:
                return True
            values = [
                torch.zeros(1),
                *(each for each in held if each.numel() in (1, tensors[place].numel())),
            ][:40]
            chosen = min(([*chosen[:place], value, *chosen[place + 1 :]] for value in values), key=mismatch)
        return not mismatch(chosen)[0]
