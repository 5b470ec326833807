"""Complex arithmetic as pairs of reals, which is enough for diagonal state-space models.

A form takes `real`, which lowers an operator on real tensors, then the operator's name and arguments.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ndtc.frontends.pytorch.contents import tensors_in
from ndtc.frontends.pytorch.memory import as_reals
from ndtc.frontends.tensor import Tensor, Unsupported, apply, stack

Real = Callable[..., Any]


def is_complex(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return (
        name in ("complex", "polar")
        or any(isinstance(each, complex) for each in args)
        or any(each.is_complex() for each in tensors_in(args))
        or bool(kwargs.get("dtype") and kwargs["dtype"].is_complex)
    )


def has_complex_form(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    made = args[0].dtype if name == "copy" else kwargs.get("dtype") or torch.complex64
    return name in COMPLEX_FORMS and made.is_complex and kwargs.get("alpha", 1) == 1


def _parts(z: Any) -> tuple[Any, Any]:
    """The imaginary part is None for a real number, and is as stored: see `_sign`."""
    if isinstance(z, torch.Tensor):
        return (as_reals(z)[..., 0], as_reals(z)[..., 1]) if z.is_complex() else (z, None)
    return (z.real, z.imag) if isinstance(z, complex) else (z, None)


def _sign(z: Any, imaginary: Any) -> Any:
    return -imaginary if isinstance(z, torch.Tensor) and z.is_conj() else imaginary


def _read(real: Real, z: Any) -> tuple[Any, Any]:
    re, im = _parts(z)
    return real("read", re), None if im is None else _sign(z, real("read", im))


def _joined(re: Tensor, im: Any) -> Tensor:
    parts = [re, re.space.tensor(0 if im is None else im)]
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    return stack([part.layout(np.broadcast_to, shape) for part in parts], -1)


def _sum(real: Real, name: str, a: Any, b: Any) -> Tensor:
    (a_re, a_im), (b_re, b_im) = _read(real, a), _read(real, b)
    if name == "sub":
        b_re, b_im = -b_re, b_im and -b_im
    return _joined(a_re + b_re, a_im + b_im if a_im is not None and b_im is not None else a_im or b_im)


def _product(real: Real, name: str, a: Any, b: Any) -> Tensor:
    (a_re, a_im), (b_re, b_im) = _parts(a), _parts(b)
    re, crossed = real(name, a_re, b_re), []
    if a_im is not None:
        crossed.append(_sign(a, real(name, a_im, b_re)))
    if b_im is not None:
        crossed.append(_sign(b, real(name, a_re, b_im)))
    if len(crossed) == 2:
        return _joined(re - _sign(a, _sign(b, real(name, a_im, b_im))), crossed[0] + crossed[1])
    return _joined(re, crossed[0])


def _each_part(real: Real, name: str, z: Any, *settings: Any) -> Tensor:
    """For what only moves or adds values."""
    members = z if isinstance(z, list | tuple) else [z]
    if not all(each.is_complex() and not each.is_conj() for each in members):
        raise Unsupported(f"this use of {name} on complex numbers is not supported")
    parts = zip(*map(_parts, members), strict=True)
    return _joined(*(real(name, list(part) if members is z else part[0], *settings) for part in parts))


def _copy(real: Real, name: str, *args: Any) -> Tensor:
    return _joined(*_read(real, args[name == "copy"]))


def _magnitude(real: Real, name: str, z: Any) -> Tensor:
    re, im = _read(real, z)
    return apply("sqrt", re * re + im * im)


COMPLEX_FORMS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(["add", "sub"], _sum),
    **dict.fromkeys(["mul", "mm", "mv", "bmm", "dot"], _product),
    **dict.fromkeys(["cat", "stack", "neg", "sum", "mean", "repeat", "roll", "flip"], _each_part),
    **dict.fromkeys(["_to_copy", "clone", "copy"], _copy),
    "complex": lambda real, _, re, im: _joined(real("read", re), real("read", im)),
    "abs": _magnitude,
}
