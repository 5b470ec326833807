"""An ONNX file, as the convention finder sees it. What it means is what onnxruntime computes."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

from ndtc.frontends.convention import (
    Convention,
    Layout,
    ModelFails,
    Options,
    Reach,
    Results,
    Signs,
    Unrolled,
    Wiring,
)
from ndtc.frontends.onnx.call import check_shape
from ndtc.frontends.onnx.evaluation import Evaluation, subgraphs
from ndtc.frontends.onnx.flow import final_states, flow, same_stem
from ndtc.frontends.onnx.ports import find_ports, forget_shapes
from ndtc.frontends.onnx.products import RECURRENT
from ndtc.frontends.onnx.runtime import Runtime
from ndtc.frontends.states import every_pairing, pairings
from ndtc.frontends.tensor import Space, Tensor, Unsupported
from ndtc.frontends.timeline import Site, Timeline
from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.ir import ordered
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

MAX_STATES, MAX_LENGTH = 256, 10_000


class OnnxModel:
    name, framework = "model", "onnxruntime"

    def __init__(self, model: onnx.ModelProto, calib: Array, options: Options) -> None:
        self.calib, self.options = calib, options
        self.ports = find_ports(model.graph, calib.shape[1], options)
        forget_shapes(model.graph)
        self.outputs = [port.name for port in model.graph.output]
        if max(len(self.ports.states), len(self.outputs)) > MAX_STATES:
            raise Unsupported(f"it has more than the limit of {MAX_STATES} states or outputs")
        self.model, self._recurrent = model, [node for node in model.graph.node if node.op_type in RECURRENT]
        # Exported with one bin as the example, a recurrent layer would otherwise lose its state at each step.
        has_hidden_state = bool(self._recurrent) and not self.ports.states
        self.layouts = self.ports.layouts(has_hidden_state or options.time_axis is not None)
        self._sizes = sorted(
            {size for each in model.graph.initializer for size in each.dims if 1 < size <= 2048}
        )
        self._file, self._runtime = cache(self._for_shape), cache(lambda key: Runtime(self._files[key]))
        self._files: dict[int, onnx.ModelProto] = {0: model}
        self._check_evaluates()

    def _check_evaluates(self) -> None:
        """Ours refuses unknown operators and absurd sizes, before onnxruntime is given any."""
        errors = []
        for length in (1, 3, 128, *self._sizes) if None in self.ports.dims else (1,):
            for axis in [axis for axis, size in enumerate(self.ports.dims) if size is None] or [-1]:
                shape = check_shape(
                    [size or (length if at == axis else 1) for at, size in enumerate(self.ports.shape)]
                )
                try:
                    # A loop that the input steers might never end in onnxruntime.
                    run = self._evaluated(shape, is_traced=any(map(subgraphs, self.model.graph.node)))
                except Unsupported as error:
                    errors.append(error)
                    continue
                self._shape, self._declared_sizes = (
                    shape,
                    {name: each.size / math.prod(shape) for name, each in run.outputs.items()},
                )
                if empty := [name for name, each in run.outputs.items() if not each.size]:
                    errors.append(Unsupported(f"output {empty[0]!r} is empty"))
                    continue
                return
        raise errors[0]

    def _evaluated(self, shape: tuple[int, ...], *, is_traced: bool) -> Evaluation:
        space = Space(Builder())
        x = (
            space.wrap(space.builder.input(math.prod(shape)), shape)
            if is_traced
            else np.zeros(shape, np.float32)
        )
        return Evaluation(self.model, space, {self.ports.name: x, **self.ports.initial(is_single=False)})

    def _for_shape(self, shape: tuple[int, ...]) -> int:
        """The key of the file to run: one whose Reshape nodes leave open a length that is not as declared."""
        longer = [
            size for size, given in zip(self.ports.dims, shape, strict=True) if size and 1 < size != given > 1
        ]
        if not longer:
            return 0
        copy = self._files[longer[0]] = onnx.ModelProto()
        copy.CopyFrom(self.model)
        shapes = {
            node.input[1] for node in copy.graph.node if node.op_type == "Reshape" and len(node.input) > 1
        }
        for tensor in (tensor for tensor in copy.graph.initializer if tensor.name in shapes):
            sizes = numpy_helper.to_array(tensor).ravel().tolist()
            if longer[0] in sizes and -1 not in sizes:
                sizes[sizes.index(longer[0])] = -1
                tensor.CopyFrom(numpy_helper.from_array(np.array(sizes, np.int64), tensor.name))
        return longer[0]

    def _run(self, x: Array, arguments: Results) -> dict[str, Array]:
        if x.ndim != len(self.ports.dims):
            raise ModelFails(f"its input has {len(self.ports.dims)} axes")
        return dict(
            zip(
                self.outputs,
                self._runtime(self._file(x.shape)).run({self.ports.name: x, **arguments}),
                strict=True,
            )
        )

    def start(self, wiring: Wiring) -> Callable[[Array], Results]:
        arguments = dict(wiring.initial)

        def call(x: Array) -> Results:
            results = self._run(x, arguments)
            for name, key in () if wiring.restarts else wiring.state.items():
                arguments[name] = results[key].reshape(arguments[name].shape)
            return {key: results[key].astype(float) for key in wiring.outputs}

        return call

    def spelled(self, key: str) -> str:
        return f"r[{key!r}]"

    def declared_length(self, layout: Layout) -> int | None:
        length = 0 if layout.is_flat else self.ports.dims[layout.axes.index("T")]
        if length and length > MAX_LENGTH:
            raise Unsupported(f"its input is {length:,} bins long, and the limit is {MAX_LENGTH:,}")
        return length if length and length > 1 else None

    def lengths(self, layout: Layout, has_steps: bool) -> list[int]:
        if layout.is_flat:
            return [math.prod(self.ports.frame) // self.calib.shape[1]]
        return [length] if (length := self.declared_length(layout)) else self._sizes

    def horizon(self) -> int:
        return 0

    def signs(self, wiring: Wiring, x: Array) -> Signs:
        """A file declares the axes of its input, so none is there by accident."""
        return Signs(stretched=0, is_a_bank=False, has_sequence_layer=True, starves_it=True)

    def wirings(self, layout: Layout, rows: Array, reach: Reach) -> list[Wiring]:
        initial, x = self.ports.initial(is_single=True), layout.arranged(rows)
        every = reach is Reach.EVERY
        results, states = self._run(x, initial), list(self.ports.states)
        batch = math.prod(
            size or 1 for size, axis in zip(self.ports.dims, layout.axes, strict=False) if axis == "B"
        )
        as_declared = x.size * batch == math.prod(
            size or given for size, given in zip(self.ports.dims, x.shape, strict=True)
        )
        if (
            batch > 1
            and as_declared
            and any(results[key].size != round(share * x.size) for key, share in self._declared_sizes.items())
        ):
            raise ModelFails(f"a batch of {batch} is built into it; export it with a batch of 1")
        fits = {name: [key for key in results if results[key].size == initial[name].size] for name in states}
        if self.options.state is not None:
            if not all(self.options.state.get(name) in fits[name] for name in states) or len(states) != len(
                self.options.state
            ):
                raise NdtcError(
                    f"--state must pair each of {states} with one of its size among {self.outputs}"
                )
            found = [dict(self.options.state)]
        elif not states or every:
            found = every_pairing(fits)
        else:
            placed = dict(zip(states, self.outputs[-len(states) :], strict=False))
            named = {name: key for name in states for key in fits[name] if same_stem(name, key)}
            moving = {key for key, each in self._run(x * 0, initial).items() if each.any()}
            found = pairings(fits, flow(self.model.graph, self.ports.name, states), placed, named, moving)
        if not found:
            name = min(states, key=lambda name: len(fits[name]))
            raise ModelFails(
                f"input {name!r} is neither the recording nor a state, as no output is left with its "
                f"{initial[name].size} values; return its next value, or fix it with --arg {name}=VALUE"
            )
        return [
            Wiring(outputs, state, initial)
            for state in found[: 1 if reach is Reach.ONE_CALL else None]
            for outputs in self._outputs(state, every)
        ]

    def _outputs(self, state: dict[str, str], every: bool) -> list[tuple[str, ...]]:
        if stated := self.options.result:
            if not {*stated.split(",")} <= {*self.outputs}:
                raise NdtcError(f"--result is {stated!r}, and the outputs are {self.outputs}")
            return [tuple(stated.split(","))]
        others = [key for key in self.outputs if key not in state.values()]
        heads = [key for key in others if key not in final_states(self.model.graph)]
        usual = tuple(heads or others[:1] or self.outputs[:1])
        return list(dict.fromkeys([usual, *((key,) for key in self.outputs if every)]))

    def failure(self, errors: list[NdtcError]) -> NdtcError:
        self._evaluated(self._shape, is_traced=True)  # it may say more
        return min(
            errors,
            key=lambda error: "onnxruntime" in str(error),
            default=NdtcError("--window does not apply, as it takes one bin at a time"),
        )

    def trace_calls(self, convention: Convention, check: Callable[[Graph, int], Graph]) -> Graph:
        builder, wiring = Builder(), convention.wiring
        space, source = Space(builder), builder.input((convention.window or 1) * self.calib.shape[1])
        memories = (
            {} if wiring.restarts else {name: builder.state(wiring.initial[name]) for name in wiring.state}
        )
        inputs = {name: space.wrap(memory, wiring.initial[name].shape) for name, memory in memories.items()}
        x = convention.layout.arranged(space.wrap(source, (-1, self.calib.shape[1])).addresses)
        run = Evaluation(
            self._files[self._file(x.shape)],
            space,
            {**wiring.initial, **inputs, self.ports.name: Tensor(space, x)},
        )
        is_lost = self.options.window is None and convention.window == 1 and not memories
        if is_lost and any(max(run.values[node.input[0]].shape[:2]) == 1 for node in self._recurrent):
            raise Unsupported(
                "its recurrent layer takes one bin and starts afresh at each call, so its state is lost; "
                "export it over a sequence, or with the state as an input and an output"
            )
        for name, memory in memories.items():
            builder.update(memory, run.outputs[wiring.state[name]].node)
        # A test of the stored membrane alone is a neuron's reset, not its spike.
        activations = [tensor.node for _, tensor in run.activations]
        builder.activations += [
            node for node in activations if node.op is not ops.GT or source in ordered([node])
        ]
        answer = convention.answers({key: each.addresses for key, each in run.outputs.items()})[-1]
        return check(_restore_initial_states(builder.graph(source, space.node(answer))), 0)

    def unroll(self, convention: Convention, rows: Array) -> Unrolled:
        timeline = Timeline()
        x = convention.layout.arranged(
            np.stack([timeline.input(rows.shape[1], step).addresses for step in range(len(rows))])
        )
        run = Evaluation(
            self._files[self._file(x.shape)],
            timeline,
            {**convention.wiring.initial, self.ports.name: Tensor(timeline, x)},
        )
        for layer, tensor in run.activations:
            timeline.site = Site(layer)
            timeline.activation(tensor)
        made = {name: each.addresses for name, each in run.values.items() if isinstance(each, Tensor)}
        for node in self.model.graph.node:
            if node.op_type == "Pad" and node.output[0] in made:
                timeline.note_padding(made[node.output[0]])
        return Unrolled(
            timeline, {key: each.addresses for key, each in run.outputs.items()}, list(made.values())
        )


def _restore_initial_states(graph: Graph) -> Graph:
    """Undoes how ndtc's writer starts a state elsewhere than at zero: `select(started, state, initial)`."""
    builder = Builder()

    def is_constant(node: Node, value: float) -> bool:
        return node.op is ops.CONST and bool(np.all(node["value"] == value))

    def rule(node: Node, original: Node) -> Node | None:
        if original.op is not ops.SELECT:
            return None
        test, state, initial = original.inputs
        if (test.op, state.op, initial.op) != (ops.GT, ops.STATE, ops.CONST) or state.size != node.size:
            return None
        flag, level = test.inputs
        if flag.op is not ops.STATE or not (is_constant(graph.updates[flag], 1) and is_constant(level, 0)):
            return None
        builder.layer = node.layer
        restored = builder.state(np.broadcast_to(initial["value"], state.size))
        builder.update(restored, graph.updates[state])
        return restored

    return graph.rewrite(rule, builder.updates)
