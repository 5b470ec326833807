"""Recording what a module computes, operator by operator, while it really runs."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import nn

from ndtc.frontends import layers
from ndtc.frontends.pytorch.activations import Activations
from ndtc.frontends.pytorch.aten import FACTORIES, HINTS, LOWERINGS, MOVES, PRODUCTS, truth
from ndtc.frontends.pytorch.complex_numbers import COMPLEX_FORMS, has_complex_form, is_complex
from ndtc.frontends.pytorch.contents import tensors_in
from ndtc.frontends.pytorch.instance import is_library_file, run_model
from ndtc.frontends.pytorch.memory import Memory, as_reals, concrete
from ndtc.frontends.pytorch.modes import Functions, Operators, is_mask
from ndtc.frontends.tensor import Tensor, Unsupported, constant_addresses
from ndtc.frontends.timeline import Event, Site, Timeline, sources_of
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

# From which argument on an operator takes weights, which may be computed from parameters at each call.
WEIGHTS_FROM = {"convolution": 1, "native_batch_norm": 1, "pow": 1}
UNMARKED_VIEWS = frozenset(["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "resize", "set"])
# Float32 cannot count for ever, so a counter's remainder is taken as it comes and found to repeat.
COUNTING = frozenset(["remainder", "fmod", "floor_divide"])
NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)
BRANCHING_HINT = "control flow that depends on data cannot be compiled; write the choice with torch.where"


class Tracer:
    def __init__(self, module: nn.Module) -> None:
        self.timeline = Timeline()
        self.memory = Memory()
        self.steering: set[Site] = set()  # what computes values that Python or an index then reads
        self.made: list[Array] = []  # in a whole sequence, every tensor's addresses
        self._noise: set[torch.UntypedStorage] = set()
        self._steering_events: set[int] = set()
        self._module = self._inside = module
        self._names = {id(each): name for name, each in module.named_modules()}
        self._weights: dict[torch.UntypedStorage, str] = {}
        self._functions = Functions(self._leave, self._depends)
        self._activations = Activations(module, self.timeline, self.memory)
        self._refusal: NdtcError | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record one call."""
        dense = (pair for pair in self._module.named_parameters() if pair[1].layout == torch.strided)
        self._weights = {each.untyped_storage(): name for name, each in dense}
        self._functions = Functions(self._leave, self._depends)
        try:
            with self._activations.counting(), self._functions, Operators(self._operator):
                yield
        finally:
            if self._refusal:  # even if the model caught it
                raise self._refusal

    def read(self, tensor: torch.Tensor) -> Tensor:
        return Tensor(self.timeline, self.memory.read(tensor))

    def results(self, outputs: Mapping[str, Any]) -> dict[str, Array]:
        """The addresses of what the last recorded call returned."""
        self._functions.check_not_picked(outputs)
        self._check_not_noise(outputs)
        read = self.memory.read
        return {
            key: np.stack([*map(read, each)]) if isinstance(each, list) else read(each)
            for key, each in outputs.items()
        }

    def _is_noise(self, tensor: torch.Tensor) -> bool:
        return (
            bool(self._noise) and tensor.layout == torch.strided and tensor.untyped_storage() in self._noise
        )

    def _check_not_noise(self, values: Any) -> None:
        if any(map(self._is_noise, tensors_in(values))):
            self._refuse("it draws random numbers even in eval mode; a decoder must be deterministic")

    def _locate(self) -> Site:
        """The innermost module that is running, and the innermost line of the user's own code."""
        frame: FrameType | None = sys._getframe(1)
        key, line, inside = [], "", None
        while frame and frame.f_code is not run_model.__code__ and (inside is None or not line):
            code = frame.f_code
            if not is_library_file(code.co_filename):
                position, text = _position(code, frame.f_lasti)
                key += [position] if inside is None else []
                line = line or text
            if inside is None and code.co_argcount and code.co_varnames[0] in ("self", "module"):
                owner = frame.f_locals.get(code.co_varnames[0])
                inside = owner if id(owner) in self._names else None
            frame = frame.f_back
        self._inside = self._module if inside is None else inside
        return Site(self._names[id(self._inside)], line, tuple(key))

    def _refuse(self, reason: str) -> NoReturn:
        self._refusal = self._refusal or NdtcError(f"cannot export {self._locate()}: {reason}")
        raise self._refusal

    def _leave(self, values: Any, reason: str = "") -> None:
        """Values go where they cannot be followed. That is safe only if no input is behind them."""
        self._check_not_noise(values)
        traced = [self.memory.read(tensor) for tensor in tensors_in(values) if self.memory.holds(tensor)]
        if any(map(self.timeline.depends_on_input, traced)):
            self._refuse(reason)
        pending = [traced] if traced else []
        while pending:
            for number in set(sources_of(pending.pop()).tolist()) - self._steering_events:
                event = self.timeline.events[number]
                self._steering_events.add(number)
                self.steering.add(event.site)
                pending += [event.operands] if event.operands else []

    def _depends(self, values: Any) -> bool:
        traced = filter(self.memory.holds, tensors_in(values))
        return any(self.timeline.depends_on_input(self.memory.read(tensor)) for tensor in traced)

    def _operator(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = func._opname.removesuffix("_")
        if func is torch.ops.aten.view.dtype:
            self._leave(args, "it reads a tensor's bits as another type")
        if func.is_view or torch.Tag.inplace_view in func.tags or name in UNMARKED_VIEWS or name in FACTORIES:
            return func(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags and name != "rrelu_with_noise":
            drawn = func(*args, **kwargs)
            self._noise.update(each.untyped_storage() for each in tensors_in(drawn))
            return drawn
        if self._noise:
            # Spiking libraries draw their noise even where its strength is zero.
            gains = [each for each in args if not any(map(self._is_noise, tensors_in(each)))]
            if (
                func._opname == "mul"
                and len(gains) == 1
                and self._is_fixed(gains[0])
                and not torch.as_tensor(gains[0]).any()
            ):
                return torch.zeros_like(func(*args, **kwargs))
            self._check_not_noise([args, kwargs])
        if torch.Tag.data_dependent_output in func.tags:
            self._leave(args, f"it turns a tensor into a Python value; {BRANCHING_HINT}")
            return func(*args, **kwargs)
        if torch.Tag.dynamic_output_shape in func.tags:
            sizing = [each for each in args[1] if is_mask(each)] if name == "index" else args
            self._leave(
                sizing, f"the size of what {name} picks depends on the input; write it with torch.where"
            )
        self.timeline.site = self._locate()
        kwargs = dict(kwargs)
        outputs = {each.name: kwargs.pop(each.name) for each in func._schema.arguments if each.is_out}
        # Lowered first, since the operator may overwrite its arguments.
        try:
            lowered = self._lower(func, name, args, kwargs)
        except Unsupported as error:
            lowered = error
        except ValueError, IndexError, TypeError, RuntimeError:
            lowered = Unsupported(f"this use of {name} is not supported")
        result = func(*args, **kwargs, **outputs)
        self._store(name, lowered, tensors_in(result), tensors_in([args, kwargs]))
        return result

    def _lower(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The operator's results as tensors, or None if they are simply constants."""
        if self._only_adjusts_a_weight(func, name, tensors_in([args, kwargs])):
            return None
        depends = self._depends([args, kwargs])
        if is_complex(name, args, kwargs):
            if has_complex_form(name, args, kwargs) and any(map(self.memory.holds, tensors_in(args))):
                return COMPLEX_FORMS[name](self._lower_reals, name, *args)
            if depends:
                raise Unsupported(f"{name} of complex numbers is not supported{HINTS.get(name, '')}")
            self._leave([args, kwargs])
            return None
        if name in MOVES and not (name == "index_put" and self._assigns_by_computed_mask(args)):
            named = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
            indices = [value for key, value in named.items() if key not in MOVES[name]]
            if self._depends(indices):
                raise Unsupported(f"{name} with an index that depends on the input is not supported")
            if not named.get("accumulate"):
                self._leave(indices)
                return self._move(name, named)
            raise Unsupported("index_put with accumulate=True is not supported")
        bitwise = name.startswith("bitwise") and args[0].dtype != torch.bool
        if name not in LOWERINGS or bitwise or (name in COUNTING and not depends):
            if depends:
                hint = HINTS.get(name, "; docs/pytorch.md lists those that are")
                raise Unsupported(f"the operation {name} is not supported{hint}")
            self._leave([args, kwargs])
            return None
        weights = self._weight_places(name, args)
        operands = [self._lift(value, place in weights) for place, value in enumerate(args)]
        return LOWERINGS[name](*operands, **{key: self._lift(value, False) for key, value in kwargs.items()})

    def _lower_reals(self, name: str, *args: Any) -> Any:
        if name == "read":
            return self._lift(args[0], False)
        operator = getattr(torch.ops.aten, name)
        return self._lower(getattr(operator, "default", None) or operator.Tensor, name, args, {})

    def _parameter(self, tensor: torch.Tensor) -> str | None:
        return self._weights.get(tensor.untyped_storage()) if tensor.layout == torch.strided else None

    def _only_adjusts_a_weight(self, func: Any, name: str, given: list[torch.Tensor]) -> bool:
        """Masking or clamping a parameter at each call must not turn it into state."""
        if (
            not given
            or name in PRODUCTS
            or not self._parameter(given[0])
            or any(map(self.memory.holds, given))
        ):
            return False
        return func._schema.is_mutable or sum(size > 1 for size in given[0].shape) > 1

    def _assigns_by_computed_mask(self, args: Sequence[Any]) -> bool:
        *skipped, mask = args[1]
        alone = all(index is None for index in skipped) and not any(args[3:])
        return alone and is_mask(mask) and self.memory.holds(mask) and args[2].numel() == 1

    def _lift(self, value: Any, as_constant: bool) -> Any:
        if isinstance(value, torch.Tensor):
            return Tensor(self.timeline, concrete(value)) if as_constant else self.read(value)
        if isinstance(value, list | tuple):
            return [self._lift(each, as_constant) for each in value]
        return value

    def _is_fixed(self, value: Any) -> bool:
        if not isinstance(value, torch.Tensor) or not self.memory.holds(value):
            return True
        addresses = self.memory.read(value)
        return not self.timeline.depends_on_input(addresses) and not self.timeline.evolves(addresses)

    def _weight_places(self, name: str, args: Sequence[Any]) -> list[int]:
        if name not in PRODUCTS:
            places = range(WEIGHTS_FROM.get(name, len(args)), len(args))
            return [place for place in places if self._is_fixed(args[place])]
        sides = [place for place in (len(args) - 1, len(args) - 2) if self._is_fixed(args[place])]
        if not sides:
            return []
        side = max(sides, key=lambda place: args[place].numel())
        if parameter := self._parameter(args[side]):
            self.timeline.site = replace(self.timeline.site, layer=parameter.removesuffix(".weight"))
        return [side, 0] if len(args) == 3 and self._is_fixed(args[0]) else [side]

    def _move(self, name: str, named: dict[str, Any]) -> Tensor:
        """Run an operator that only moves values on their addresses, shifted so that its zeros are ours."""
        zero = constant_addresses(0)

        def shifted(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [shifted(each) for each in value]
            if isinstance(value, torch.Tensor):
                return torch.from_numpy(np.asarray(self.memory.read(value) - zero, np.float64))
            return float(constant_addresses(value) - zero)

        named.pop("memory_format", None)
        arguments = [shifted(value) if key in MOVES[name] else value for key, value in named.items()]
        moved = getattr(torch.ops.aten, name)(*arguments)
        return Tensor(self.timeline, moved.numpy().astype(np.int64) + zero)

    def _store(self, name: str, lowered: Any, results: list[torch.Tensor], given: list[torch.Tensor]) -> None:
        values = lowered if isinstance(lowered, tuple) else (lowered,)
        if not results and isinstance(lowered, Unsupported) and not name.startswith("_assert"):
            self._refuse(str(lowered))
        for place, result in enumerate(results):
            value = values[min(place, len(values) - 1)]
            if reason := _obstacle(name, value, place < len(values), result, given):
                addresses = self._unsupported(reason, result, given)
            elif value is None:
                addresses = concrete(result)
            else:
                addresses = self._converted(name, self.timeline.tensor(value), result, given).addresses
            if self.memory.holds(result) or (addresses >= 0).any():
                fitted = addresses.reshape(result.shape) if addresses.size == result.numel() else addresses
                self.memory.write(result, fitted)
                if self.timeline.now is None:
                    self.made.append(fitted)
                if "pad" in name or name == "convolution":
                    self.timeline.note_padding(fitted)

    def _unsupported(self, reason: str, result: torch.Tensor, given: list[torch.Tensor]) -> Array:
        """Stands for a result that cannot be computed. That is an error only if the output needs it."""
        if not self._depends(given) and not any(each is result for each in given):
            self._leave(given)
            return concrete(result)
        if result.layout != torch.strided or result.is_quantized:
            self._refuse(reason)
        operands = [self.memory.read(tensor) for tensor in given if self.memory.holds(tensor)]
        shape = as_reals(result).shape
        event = Event("unsupported", operands, shape.numel(), self.timeline.site, {"reason": reason})
        return self.timeline.record(event).reshape(shape)

    def _converted(self, name: str, value: Tensor, result: torch.Tensor, given: list[torch.Tensor]) -> Tensor:
        casts = name in ("_to_copy", "copy")
        if result.dtype == torch.bool:
            return truth(value) if name == "add" or (casts and not is_mask(given[-1])) else value
        if casts and not as_reals(result).is_floating_point() and given[-1].is_floating_point():
            return layers.trunc(value)
        self._activations.note(name, value, given, self._inside)
        return value


def _obstacle(name: str, value: Any, lowered: bool, result: torch.Tensor, given: list[torch.Tensor]) -> str:
    """Why the graph cannot compute this result, if it cannot."""
    if isinstance(value, Unsupported):
        return str(value)
    if not lowered:
        return f"only the first result of {name} is supported"
    may_wrap = result.dtype in NARROW_INTEGERS and name not in MOVES and not all(map(is_mask, given))
    if may_wrap or result.dtype in (torch.float16, torch.bfloat16):
        return f"it computes in {result.dtype}; use float32"
    return ""


@lru_cache(maxsize=4096)
def _position(code: CodeType, offset: int) -> tuple[Any, str]:
    """The span of source at an instruction. The offset itself moves once Python has specialized the code."""
    span = next(islice(code.co_positions(), offset // 2, None))
    return span, f"{Path(code.co_filename).name}:{span[0]}"
