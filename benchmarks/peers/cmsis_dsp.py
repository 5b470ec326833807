"""CMSIS-DSP in float32: its matrix kernel, and fused loops for the element-wise work."""

import sys
import tarfile
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from ndtc.build.compiler import run_tool
from ndtc.graph import Graph, Node
from ndtc.graph.operations import conv_patches
from ndtc.support.cache import cache_folder

VERSION = "1.10.3"
SHA256 = "307d32298faa7c58db912851027fce35f886fec7eb1a27c4b309ce1a97f47519"
KERNEL = "Source/MatrixFunctions/arm_mat_vec_mult_f32.c"
EXPRESSIONS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "div": "({} / {})",
    "maximum": "({0} > {1} ? {0} : {1})",
    "minimum": "({0} < {1} ? {0} : {1})",
    "gt": "({} > {} ? 1.0f : 0.0f)",
    "ge": "({} >= {} ? 1.0f : 0.0f)",
    "select": "({} != 0.0f ? {} : {})",
    "neg": "(-{})",
    "abs": "fabsf({})",
    "eq": "({} == {} ? 1.0f : 0.0f)",
    "exp": "expf({})",
    "sqrt": "sqrtf({})",
    "sigmoid": "(1.0f / (1.0f + expf(-{})))",
    "tanh": "tanhf({})",
}


@cache
def _package() -> Path:
    """Arm's source package, fetched by pip and unpacked in ndtc's cache."""
    folder = cache_folder() / "benchmarks"
    package = folder / f"cmsisdsp-{VERSION}"
    if not (package / "setup.py").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "cmsisdsp.txt").write_text(f"cmsisdsp=={VERSION} --hash=sha256:{SHA256}\n")
        download = ["download", "--no-deps", "--no-binary", "cmsisdsp", "-r", "cmsisdsp.txt"]
        run_tool([sys.executable, "-m", "pip", *download], folder)
        with tarfile.open(folder / f"{package.name}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return package


def with_kernel(text: str, kernel: str) -> tuple[list[str], list[str]]:
    """Sources and compiler flags, for C that calls a file of the library."""
    package = _package()
    # The second definition spares the library CMSIS-Core, of which this kernel uses nothing.
    flags = ["-DARM_MATH_LOOPUNROLL", "-D__GNUC_PYTHON__"]
    flags += [f"-I{package / folder}" for folder in ("Include", "PrivateInclude")]
    return [text, (package / kernel).read_text()], flags


def program(graph: Graph) -> tuple[list[str], list[str]]:
    return with_kernel(_Glue(graph).text(), KERNEL)


def _floats(values: np.ndarray) -> str:
    return ", ".join(f"{value.hex()}f" for value in values.ravel().tolist())


def _loop(index: str, size: int, body: str) -> str:
    return f"for (int {index} = 0; {index} < {size}; {index}++) {{ {body} }}"


@dataclass
class _Value:
    """Element `i` is `array[i + start]`, or `array[start]` for a single value."""

    array: str
    start: int = 0
    single: bool = False

    def __str__(self) -> str:
        return f"{self.array}[{self.start if self.single else f'i + {self.start}'}]"


@dataclass
class _Loop:
    size: int
    lines: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    read_askew: set[str] = field(default_factory=set)


class _Glue:
    """Every node gets a local array. Those read only in the loop that fills them never reach memory."""

    def __init__(self, graph: Graph) -> None:
        self.globals: list[str] = []
        self.locals: list[str] = []
        self.steps: list[_Loop | str] = []
        self.advances: list[str] = []  # of rings
        self.values: dict[Node, _Value] = {}
        # A product of two activations is a loop of dot products, which reads its operands where they lie.
        sums = (node for node in graph.nodes if node.op == "reduce" and node["kind"] == "sum")
        self.unstored = {x for node in sums for x in node.inputs if x.op == "mul" and graph.only_user(x)}
        self.unstored |= {
            x for n in self.unstored for x in n.inputs if x.op == "gather" and graph.only_user(x)
        }
        for number, node in enumerate(graph.nodes):
            if node in self.unstored:
                continue
            self.values[node] = self._compute(node, f"v{number}")
            self.values[node].single = node.size == 1 or self.values[node].single
        self._assign(_Value("output"), graph.output.size, "{}", self.values[graph.output])
        for memory in graph.memories:
            self._assign(self.values[memory], memory.size, "{}", self.values[graph.updates[memory]])
        self.steps += self.advances

    def text(self) -> str:
        body = [
            each if isinstance(each, str) else _loop("i", each.size, " ".join(each.lines))
            for each in self.steps
        ]
        head = "void decoder_step(void *unused, const float *restrict input, float *restrict output) {"
        return "\n".join(['#include "arm_math.h"', *self.globals, head, *self.locals, *body, "}\n"])

    def _constant(self, name: str, values: np.ndarray) -> _Value:
        self.globals.append(f"static const float {name}[] = {{{_floats(values)}}};")
        return _Value(name)

    def _compute(self, node: Node, name: str) -> _Value:
        if node.op == "reduce":
            return self._reduce(node, name)
        inputs = [self.values[source] for source in node.inputs]
        if node.op == "input":
            return _Value("input")
        if node.op == "const":
            return _Value(self._constant(name, node["value"]).array, single=not np.ptp(node["value"]))
        if node.op == "state":
            self.globals.append(f"static float {name}[] = {{{_floats(node['initial'])}}};")
            return _Value(name)
        if node.op == "delay":
            self.globals.append(f"static float {name}[{node['steps']}][{node.size}]; static int {name}_at;")
            self.advances.append(f"if (++{name}_at == {node['steps']}) {name}_at = 0;")
            return _Value(f"{name}[{name}_at]")
        if node.op == "gather":
            first, steps = int(node["index"][0]), set(np.diff(node["index"]).tolist())
            if steps <= {0} or steps == {1}:
                return _Value(inputs[0].array, inputs[0].start + first, single=steps != {1})
        self.locals.append(f"float {name}[{node.size}];")
        if node.op == "linear":
            return self._linear(node, name, inputs[0])
        if node.op == "conv":
            self._conv(node, name, inputs[0])
        elif node.op == "gather":
            order = self._places(f"{name}_order", node["index"] * (not inputs[0].single) + inputs[0].start)
            self.steps.append(_loop("i", node.size, f"{name}[i] = {inputs[0].array}[{order}[i]];"))
        elif node.op == "concat":
            starts = accumulate((part.size for part in node.inputs), initial=0)
            for part, value, start in zip(node.inputs, inputs, starts, strict=False):
                self.steps.append(_loop("i", part.size, f"{name}[i + {start}] = {value};"))
        else:
            self._assign(_Value(name), node.size, EXPRESSIONS[node.op], *inputs)
        return _Value(name)

    def _places(self, name: str, places: np.ndarray) -> str:
        self.globals.append(
            f"static const int {name}[] = {{{', '.join(map(str, places.ravel().tolist()))}}};"
        )
        return name

    def _reduce(self, node: Node, name: str) -> _Value:
        (x,), length, factors = node.inputs, node["shape"][1], []
        for number, operand in enumerate(x.inputs if x in self.unstored else [x]):
            picks = operand in self.unstored
            value = self.values[operand.inputs[0] if picks else operand]
            index = (operand["index"] if picks else np.arange(x.size)) * (not value.single) + value.start
            places = index.reshape(node["shape"]).transpose(0, 2, 1).reshape(-1, length)
            steps, table = set(np.diff(places).ravel().tolist()), f"{name}_{number}"
            if len(steps) == 1:
                factors.append(f"{value.array}[{self._places(table, places[:, 0])}[i] + k * {steps.pop()}]")
            else:
                factors.append(f"{value.array}[{self._places(table, places)}[i * {length} + k]]")
        term, is_sum = " * ".join(factors), node["kind"] == "sum"
        combined = f"total + {term}" if is_sum else EXPRESSIONS["maximum"].format("total", term)
        each = f"float total = {0 if is_sum else -3e38}; {_loop('k', length, f'total = {combined};')}"
        self.locals.append(f"float {name}[{node.size}];")
        self.steps.append(_loop("i", node.size, f"{each} {name}[i] = total;"))
        return _Value(name)

    def _conv(self, node: Node, name: str, x: _Value) -> None:
        """The matrix kernel on the patch under each pixel."""
        patches, size = conv_patches(node.attrs), node.inputs[0].size
        (groups, pixels, taps), rows = patches.shape, len(node["weight"]) // len(patches)
        weight, bias = (self._constant(f"{name}_{part}", node[part]).array for part in ("weight", "bias"))
        source = f"({x.array} + {x.start})"
        if patches.max() == size:
            self.locals.append(f"float {(source := f'{name}_padded')}[{size + 1}];")
            self.steps += [_loop("i", size, f"{source}[i] = {x};"), f"{source}[{size}] = 0;"]
        place = f"{self._places(f'{name}_patches', patches)}[(g * {pixels} + p) * {taps} + i]"
        pixel = [
            f"float patch[{taps}], sums[{rows}];",
            f"arm_matrix_instance_f32 matrix = {{{rows}, {taps}, (float *){weight} + g * {rows * taps}}};",
            _loop("i", taps, f"patch[i] = {source}[{place}];"),
            "arm_mat_vec_mult_f32(&matrix, patch, sums);",
            _loop("i", rows, f"{name}[(g * {rows} + i) * {pixels} + p] = sums[i] + {bias}[g * {rows} + i];"),
        ]
        self.steps.append(_loop("g", groups, _loop("p", pixels, " ".join(pixel))))

    def _linear(self, node: Node, name: str, x: _Value) -> _Value:
        rows, columns = node["weight"].shape
        self._constant(f"{name}_weight", node["weight"])
        matrix = f"{{{rows}, {columns}, (float *){name}_weight}}"
        self.globals.append(f"static const arm_matrix_instance_f32 {name}_matrix = {matrix};")
        self.steps.append(f"arm_mat_vec_mult_f32(&{name}_matrix, {x.array} + {x.start}, {name});")
        if not node["bias"].any():
            return _Value(name)
        self.locals.append(f"float {name}_sum[{rows}];")
        bias = self._constant(f"{name}_bias", node["bias"])
        self._assign(_Value(f"{name}_sum"), rows, "{} + {}", _Value(name), bias)
        return _Value(f"{name}_sum")

    def _assign(self, result: _Value, size: int, expression: str, *inputs: _Value) -> None:
        askew = {value.array for value in inputs if value.start or (value.single and size > 1)}
        loop = self.steps[-1] if self.steps else None
        if (
            not isinstance(loop, _Loop)
            or loop.size != size
            or askew & loop.written
            or result.array in loop.read_askew
        ):
            self.steps.append(loop := _Loop(size))
        loop.lines.append(f"{result} = {expression.format(*inputs)};")
        loop.written.add(result.array)
        loop.read_askew |= askew
