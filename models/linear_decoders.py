"""The Wiener filter and the steady-state Kalman filter, from a lab's matrices or from `ndtc train`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ndtc.frontends.convention import LAGS
from ndtc.models.matrices import fitted, matrix, read_matrices, vector
from ndtc.models.preprocessing import AdaptivePreprocessing, NoPreprocessing, run_steps
from ndtc.models.recording_decoder import RecordingDecoder
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

MOST_RICCATI_STEPS, SETTLED = 100_000, 1e-9


class _LinearDecoder(RecordingDecoder):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        inputs, bin_s = settings["inputs"], settings["bin_s"]
        adaptive = settings["preprocess"]
        self.preprocessing = (
            AdaptivePreprocessing(inputs, bin_s, smooth=False) if adaptive else NoPreprocessing()
        )

    @abstractmethod
    def reset(self) -> None: ...

    def whole(self, counts: Tensor) -> Tensor:
        return run_steps(self, counts)

    def _filled(self, values: dict[str, np.ndarray]) -> Self:
        self.load_state_dict({name: torch.tensor(each.copy()) for name, each in values.items()}, strict=False)
        self.reset()
        return self.eval()


class Wiener(_LinearDecoder):
    """A weighted sum of the last `window` bins. Those before the first are zero."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        window: int,
        preprocess: bool = False,
        bin_s: float | None = None,
        behaviour: str | None = None,
    ) -> None:
        super().__init__(
            inputs=inputs,
            outputs=outputs,
            window=window,
            preprocess=preprocess,
            bin_s=bin_s,
            behaviour=behaviour,
        )
        self.filter = nn.Linear(window * inputs, outputs)
        self.reset()

    def reset(self) -> None:
        self.preprocessing.reset()
        self.history = torch.zeros(1, self.filter.in_features)

    def forward(self, counts: Tensor) -> Tensor:
        self.history = torch.cat([self.history[:, counts.shape[1] :], self.preprocessing(counts)], dim=1)
        return self.in_units(self.filter(self.history))

    @classmethod
    def from_matrices(
        cls,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        channels: int | None = None,
        lags: str | None = None,
        **settings: Any,
    ) -> Self:
        """`weights` is lags by channels by outputs, or has a row for each lag of each of `channels`.

        `lags` gives their order, as `ndtc export --lags` does. `bias` may be the "first" or "last" row.
        """
        taps = matrix(weights, "weights", most_axes=3)
        if taps.ndim == 3:
            channels, taps = taps.shape[1], taps.reshape(-1, taps.shape[2])
            if lags in LAGS and LAGS[lags][0]:  # by channel
                raise NdtcError(
                    "weights of three axes have their lags first; say newest-first or oldest-first"
                )
        elif channels is None or channels < 1:
            raise NdtcError(
                "give channels=N with a matrix of weights, or make them lags by channels by outputs"
            )
        elif len(taps) < channels:
            taps = taps.T  # outputs by inputs, as scikit-learn's coef_ is
        if isinstance(bias, str):
            if bias not in ("first", "last"):
                raise NdtcError(f'bias is {bias!r}; expected numbers, or the row "first" or "last"')
            bias, taps = (taps[0], taps[1:]) if bias == "first" else (taps[-1], taps[:-1])
        (window, spare), outputs = divmod(len(taps), channels), taps.shape[1]
        if spare or not window:
            hint = '; if one is the bias, say bias="first" or "last"' if spare == 1 else ""
            raise NdtcError(f"the weights have {len(taps)} rows, no multiple of {channels} channels{hint}")
        order = lags or ("oldest-first" if window == 1 else "")
        if order not in LAGS:
            raise NdtcError(f"give the order of the {window} lags, as lags= one of {', '.join(LAGS)}")
        if order.startswith("by-channel"):
            taps = taps.reshape(channels, window, outputs).swapaxes(0, 1)
        taps = taps.reshape(window, channels, outputs)[:: -1 if order.endswith("newest-first") else 1]
        values = {"filter.weight": taps.reshape(-1, outputs).T, "filter.bias": vector(bias, "bias", outputs)}
        return cls(channels, outputs, window, **settings)._filled(values)

    @classmethod
    def from_file(cls, path: PathLike, weights: str, bias: str | None = None, **options: Any) -> Self:
        """From the named variables of a `.mat` or `.npz` file. `options` are those of `from_matrices`."""
        is_row = bias in ("first", "last")
        found = read_matrices(path, {"weights": weights, "bias": None if is_row else bias})
        return cls.from_matrices(found["weights"], bias if is_row else found.get("bias"), **options)


class Kalman(_LinearDecoder):
    """The filter with its gain settled: one product of the bin, and one of the last state."""

    start: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        states: int,
        preprocess: bool = False,
        bin_s: float | None = None,
        behaviour: str | None = None,
    ) -> None:
        super().__init__(
            inputs=inputs,
            outputs=outputs,
            states=states,
            preprocess=preprocess,
            bin_s=bin_s,
            behaviour=behaviour,
        )
        self.gain = nn.Linear(inputs, states)
        self.transition = nn.Linear(states, states, bias=False)
        self.register_buffer("start", torch.zeros(states))
        self.reset()

    def reset(self) -> None:
        self.preprocessing.reset()
        self.state = self.start[None]

    def forward(self, counts: Tensor) -> Tensor:
        self.state = self.transition(self.state) + self.gain(self.preprocessing(counts))
        return self.in_units(self.state[:, : len(self.output_scale)])

    @classmethod
    def from_matrices(
        cls,
        A: ArrayLike,
        W: ArrayLike | None = None,
        H: ArrayLike | None = None,
        Q: ArrayLike | None = None,
        *,
        K: ArrayLike | None = None,
        baseline: ArrayLike | None = None,
        start: ArrayLike | None = None,
        outputs: Sequence[int] | None = None,
        **settings: Any,
    ) -> Self:
        """For x' = A x + noise of covariance W, and counts = H x + baseline + noise of covariance Q.

        A gain `K` stands in for W and Q. `start` is the state at reset, and `outputs` picks among the states.
        """
        states = len(matrix(A, "A"))
        transition, tuning = fitted(A, "A", states, states), fitted(H, "H", None, states)
        channels = len(tuning)
        if K is None:
            noises = fitted(W, "W", states, states), fitted(Q, "Q", channels, channels)
            gain = steady_gain(transition, tuning, *noises)
        else:
            gain = fitted(K, "K", states, channels)
        shown = list(range(states) if outputs is None else outputs)
        if not shown or len({*shown} & {*range(states)}) != len(shown):
            raise NdtcError(f"outputs is {shown}; expected different states, from 0 to {states - 1}")
        transition = transition - gain @ tuning @ transition
        bias, first = -gain @ vector(baseline, "baseline", channels), vector(start, "start", states)
        # A state that never moves is there to hold a 1, and is cheaper as a bias.
        still = np.abs(np.c_[transition - np.eye(states), gain]).max(axis=1) < SETTLED
        if start is None and still.any():
            raise NdtcError(f"state {still.argmax()} never changes; give start=, with its value (usually 1)")
        order = shown + [state for state in range(states) if state not in shown and not still[state]]
        left = np.setdiff1d(range(states), order)
        values = {
            "gain.weight": gain[order],
            "gain.bias": (bias + transition[:, left] @ first[left])[order],
            "transition.weight": transition[np.ix_(order, order)],
            "start": first[order],
        }
        return cls(channels, len(shown), len(order), **settings)._filled(values)

    @classmethod
    def from_file(cls, path: PathLike, **options: Any) -> Self:
        """From a `.mat` or `.npz` file. An option such as `H="C"` names a variable."""
        names = {"A": "A", "H": "H"} | ({} if "K" in options else {"W": "W", "Q": "Q"}) | options
        wanted = {key: name for key, name in names.items() if isinstance(name, str) and key != "behaviour"}
        options |= read_matrices(path, wanted)
        return cls.from_matrices(**options)


def steady_gain(
    transition: np.ndarray, tuning: np.ndarray, wander: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """By the filter's own recursion, which a constant state or a dead channel does not upset."""
    for name, covariance in (("W", wander), ("Q", noise)):
        slack = 1e-5 * np.abs(covariance).max()
        if np.abs(covariance - covariance.T).max() > slack or np.linalg.eigvalsh(covariance)[0] < -slack:
            raise NdtcError(f"{name} is no covariance: it is not symmetric, or has a negative eigenvalue")
    spread = np.sqrt(np.where(noise.diagonal() > 0, noise.diagonal(), np.inf))
    weighed = (tuning.T / spread) @ np.linalg.pinv(noise / np.outer(spread, spread), 1e-10, True) / spread
    information, error = weighed @ tuning, np.zeros_like(wander)
    with np.errstate(all="ignore"):
        for _ in range(MOST_RICCATI_STEPS):
            prior = transition @ error @ transition.T + wander
            if not np.isfinite(prior).all():
                break
            last, error = error, np.linalg.solve(np.eye(len(prior)) + prior @ information, prior)
            # The gain may settle though the error does not, as where a position is only integrated.
            gain, change = error @ weighed, (error - last) @ weighed
            if np.abs(change).max() < SETTLED * np.abs(gain).max():
                return gain
    raise NdtcError("the Kalman gain does not settle with these A, W, H and Q; give the gain itself, as K")
