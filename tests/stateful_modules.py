"""Seeded modules that vary how state is named, passed, defaulted, returned, ordered and wrapped.

Each is written out as source, with the loop that its author would run it in.
`python tests/stateful_modules.py 0 2000` tries many.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from ndtc import NdtcError
from ndtc.frontends.convention import Options
from ndtc.frontends.expected import Expected
from ndtc.frontends.pytorch import read_module
from ndtc.graph import Interpreter

COUNTS = np.random.default_rng(0).poisson(0.8, (60, 6)).astype(np.float32)
NAMES = "h state mem day_state length weight target noise mask t dt y_prev c carry foo label".split()  # noqa: SIM905
# The sizes of the states s0, s1, ..., and the lines that make n0, n1, ... and the features f.
CELLS = {
    "leaky": ([5], ["n0 = 0.9 * s0 + self.a(x)", "f = n0"]),
    "gru": ([5], ["n0 = self.gru(x, s0 + torch.zeros(1, 5))", "f = n0"]),
    "rnn": ([5], ["n0 = torch.tanh(self.a(x) + self.r(s0 + torch.zeros(1, 5)))", "f = n0"]),
    "synaptic": ([5, 5], ["n1 = 0.5 * s1 + self.a(x)", "n0 = 0.9 * s0 + n1", "f = n0"]),
    "lstm": ([5, 5], ["n0, n1 = self.lstm(x, (s0 + torch.zeros(1, 5), s1 + torch.zeros(1, 5)))", "f = n0"]),
    "adaptive": (
        [5, 5],
        [
            "u = 0.9 * s0 + self.a(x)",
            "k = (u > 0.5 + s1).float()",
            "n0 = u - k",
            "n1 = 0.8 * s1 + k",
            "f = n0",
        ],
    ),
    "stacked": (
        [5, 3, 5],
        [
            "n0 = 0.7 * s0 + self.a(x)",
            "n1 = 0.8 * s1 + self.down(n0)",
            "n2 = 0.6 * s2 + self.up(n1)",
            "f = n2",
        ],
    ),
    "difference": ([6, 5], ["n0 = x * 1", "n1 = 0.9 * s1 + self.a(x - s0)", "f = n1"]),
    "resonator": ([5, 5], ["n0 = 1.2 * s0 - 0.5 * s1 + self.a(x)", "n1 = s0 + torch.zeros(1, 5)", "f = n0"]),
}
HEAD = """
import collections, torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.r = nn.Linear(6, 5), nn.Linear(5, 5)
        self.down, self.up = nn.Linear(5, 3), nn.Linear(3, 5)
        self.gru, self.lstm, self.out = nn.GRUCell(6, 5), nn.LSTMCell(6, 5), nn.Linear(5, {outputs})
"""
WRAPPERS = {
    "none": "model = Net()",
    "variadic": """class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()
    def forward(self, *args, **kwargs):
        return self.net(*args, **kwargs)
model = Outer()""",
    "subclass": """class Outer(Net):
    def forward(self, x, *args, **kwargs):
        return super().forward(x, *args, **kwargs)
model = Outer()""",
    "decorated": """def logged(function):
    def inner(*args, **kwargs):
        return function(*args, **kwargs)
    return inner
Net.forward = logged(Net.forward)
model = Net()""",
    "parallel": "model = nn.DataParallel(Net())",
}


@dataclass
class Written:
    source: str
    has_one_reading: bool


def written(seed):
    pick = random.Random(seed)
    cell = pick.choice(list(CELLS))
    sizes, lines = CELLS[cell]
    count = range(len(sizes))
    names, order = pick.sample(NAMES, len(sizes) + 1), pick.sample(count, len(sizes))
    passing = pick.choice(["apart", "apart", "keywords", "tuple", "list", "dict", "starred"])
    default = pick.choice(["None", "None", "number", "zeros", "empty", "required", "held", "first bin"])
    returning = pick.choice(["flat", "flat", "nested", "dict", "named", "with extras"])
    if pick.random() < 0.5:
        order = list(count)

    zeros = [f"torch.zeros(1, {size})" for size in sizes]
    starts = {
        "held": [f"self.rest{each}" for each in count],
        "first bin": [f"x[:, :{size}]" for size in sizes],
        "number": ["0.0"] * len(sizes),
    }.get(default, zeros)
    states = ", ".join(f"s{each}" for each in count) + ","

    def packed(values):
        listed = ", ".join(values) + ","
        keyed = ", ".join(f"'k{each}': {value}" for each, value in enumerate(values))
        return {"list": f"[{listed}]", "dict": f"{{{keyed}}}"}.get(passing, f"({listed})")

    carried = [f"s{each}" for each in count]
    if passing in ("apart", "keywords"):
        texts = {"number": ["=0.0"] * 3, "zeros": [f"={each}" for each in zeros], "required": [""] * 3}
        arguments = [
            name + text for name, text in zip(names[:-1], texts.get(default, ["=None"] * 3), strict=False)
        ]
        arguments = ["*", *arguments] if passing == "keywords" else arguments
        unpacking = [
            f"s{each} = {starts[each]} if {names[each]} is None else {names[each]}" for each in count
        ]
        given = ", ".join(f"{name}={value}" for name, value in zip(names, carried, strict=False))
    else:
        empty = {"list": "[]", "dict": "{}"}.get(passing, "()")
        texts = {
            "zeros": f"={packed(zeros)}",
            "number": f"={packed(starts)}",
            "empty": f"={empty}",
            "required": "",
        }
        arguments = [f"*{names[0]}" if passing == "starred" else names[0] + texts.get(default, "=None")]
        members = (
            f"[{names[0]}[f'k{{each}}'] for each in range({len(sizes)})]" if passing == "dict" else names[0]
        )
        unpacking = [f"{states} = {members} if {names[0]} else ({', '.join(starts)},)"]
        given = states if passing == "starred" else f"{names[0]}={packed(carried)}"
    setting = passing != "starred" and pick.choice([None, None, "1.0", "None"])
    if setting:
        arguments.append(f"{names[-1]}_={setting}")
    y = {
        "1.0": f"self.out(f) / {names[-1]}_",
        "None": f"self.out(f if {names[-1]}_ is None else f[:, {names[-1]}_])",
    }
    new, taken = (", ".join(f"{letter}{each}" for each in order) + "," for letter in "ns")
    keyed = ", ".join(f"'k{each}': n{each}" for each in order)
    returned, receiving = {
        "flat": (f"y, {new}", f"y, {taken} = r"),
        "nested": (f"y, ({new})", f"y, ({taken}) = r"),
        "dict": (f"{{'y': y, {keyed}}}", f"y, {taken} = r.values()"),
        "named": (f"Result(y, {new})", f"y, {taken} = r"),
        "with extras": (f"y, {new} f.abs().mean()", f"y, {taken} _ = r"),
    }[returning]
    body = [*unpacking, *lines, f"y = {y.get(setting, 'self.out(f)')}", f"return {returned}"]
    is_required = default == "required" and passing != "starred"
    source = "\n".join(
        [
            HEAD.format(outputs=pick.choice([2, 2, 5])),
            *(f"        self.rest{each} = nn.Parameter(torch.randn(1, {sizes[each]}))" for each in count),
            f"    def forward(self, x, {', '.join(arguments)}):",
            *(f"        {line}" for line in body),
            f"Result = collections.namedtuple('Result', 'y {' '.join(f'n{each}' for each in order)}')",
            WRAPPERS[pick.choice(["none", "none", *WRAPPERS])],
            "def loop(rows):",
            f"    {states} = {', '.join(zeros)},",
            "    for step, x in enumerate(rows[:, None]):",
            f"        r = model(x, {given}) if step or {is_required} else model(x)",
            f"        {receiving}",
            "        yield y",
        ]
    )
    # Where nothing that the module holds gives its default, the argument may as well be a mask.
    return Written(source, has_one_reading=default != "first bin")


def built(seed):
    names = {}
    torch.manual_seed(seed)
    exec(written(seed).source, names)
    with torch.no_grad():
        return names["model"], torch.cat(list(names["loop"](torch.tensor(COUNTS)))).numpy()


def check_module(seed, always_expects=True):
    """Returns whether it was exported with no option. One that is not must be, given its outputs."""
    model, outputs = built(seed)

    def check(expected):
        graph = read_module(model, Options(), {}, COUNTS, expected).graph
        np.testing.assert_allclose(Interpreter(graph).run(COUNTS), outputs, rtol=1e-3, atol=1e-4)

    is_exported = True
    try:
        check(None)
    except NdtcError as error:
        assert not written(seed).has_one_reading and "--state" in str(error), error
        is_exported = False
    if always_expects or not is_exported:
        check(Expected(outputs[:40], COUNTS))
    return is_exported


if __name__ == "__main__":
    from ndtc.frontends import capture

    capture.CHECKED_STEPS = capture.STRESS_STEPS = 24
    tally = Counter()
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            tally["exported" if check_module(number) else "refused"] += 1
        except Exception as error:
            tally["failed"] += 1
            print(f"seed {number}: {error!r}"[:600], flush=True)
    print(dict(tally))
