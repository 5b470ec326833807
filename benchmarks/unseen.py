"""Decoders of random kind, shape, weights and input, against the peers on each core.

Look for slow shapes with one seed, and quote another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import click
import decoders
import numpy as np
import torch
from measuring import PEERS, core_board, kept, measure_ours, measure_peers, peer_graph
from tables import row, table, times
from torch import Tensor, nn

import ndtc
from ndtc.machine.core import cores

KINDS = (*decoders.KINDS, "narrow mlp", "grouped conv", "attention")
COUNT, QUOTED_SEED = 40, 2
CALIBRATION_STEPS, MEASURED_STEPS = 1000, 60
GOAL = 2


class _OverTime(nn.Module):
    """A grouped, causal convolution over the last bins, then two layers."""

    def __init__(self, channels: int, maps: int, taps: int, groups: int, units: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(channels, maps, taps, groups=groups)
        self.head = decoders.perceptron([maps, units, outputs])
        self.window = torch.zeros(1, channels, taps)

    def forward(self, x: Tensor) -> Tensor:
        self.window = torch.cat([self.window[..., 1:], x[..., None]], dim=-1)
        return self.head(self.conv(self.window).relu().flatten(1))


def _over_grid(rows: int, columns: int, maps: int, groups: int, outputs: int) -> nn.Module:
    """Two convolutions over an array of electrodes, the second in groups."""
    return nn.Sequential(
        nn.Unflatten(1, (1, rows, columns)),
        *(nn.Conv2d(1, maps, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(maps, maps, 3, stride=2, padding=1, groups=groups), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(maps * ((rows + 1) // 2) * ((columns + 1) // 2), outputs)),
    )


class _Attention(nn.Module):
    """Among `tokens` groups of a bin's channels, or from the newest bin to the last `tokens`."""

    def __init__(
        self, channels: int, tokens: int, width: int, heads: int, outputs: int, in_time: bool
    ) -> None:
        super().__init__()
        self.tokens, self.in_time = tokens, in_time
        self.embedding = nn.Linear(channels if in_time else channels // tokens, width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.head = nn.Linear(width if in_time else width * tokens, outputs)
        self.window = torch.zeros(1, tokens, width)

    def forward(self, x: Tensor) -> Tensor:
        if self.in_time:
            asking = self.embedding(x)[:, None]
            asked = self.window = torch.cat([self.window[:, 1:], asking], dim=1)
        else:
            asking = asked = self.embedding(x.reshape(1, self.tokens, -1))
        return self.head((asking + self.attention(asking, asked, asked)[0]).relu().flatten(1))


@dataclass(frozen=True)
class Drawn:
    kind: str
    name: str
    inputs: np.ndarray
    model: Callable[[], nn.Module]


def drawn(seed: int, index: int) -> Drawn:
    """Of each kind's five decoders, two take real-valued features and the others counts."""
    random = np.random.default_rng([seed, index])

    def between(low: int, high: int) -> int:
        return int(random.integers(low, high + 1))

    turn, kind = index // len(KINDS), KINDS[index % len(KINDS)]
    channels, outputs, widths = between(32, 192), between(2, 5), [between(10, 80)]
    in_time, model = turn not in (1, 2), None
    if kind == "grouped conv" and in_time:
        groups, taps = int(random.choice([4, 8, 16, 32])), between(3, 9)
        channels, maps = channels // groups * groups, groups * between(1, 64 // groups)
        model = _OverTime(channels, maps, taps, groups, widths[0], outputs)
        shape = f"{channels} × {taps} bins to {maps} in {groups} groups"
    elif kind == "grouped conv":
        rows, columns, groups = between(6, 12), between(6, 12), between(2, 8)
        channels, maps = rows * columns, groups * between(1, 16 // groups)
        model = _over_grid(rows, columns, maps, groups, outputs)
        shape = f"{rows} × {columns} grid to {maps} in {groups} groups"
    elif kind == "attention":
        tokens, heads = between(4, 12), between(1, 4)
        channels, width = channels // tokens * tokens, heads * between(4, 10)
        model = _Attention(channels, tokens, width, heads, outputs, in_time)
        shape = f"{channels} to {tokens} {'bins' if in_time else 'tokens'} of {width} in {heads} heads"
    else:
        widths += [between(10, 80)] if "mlp" in kind else []
        widths[0] = between(2, 8) if kind == "narrow mlp" else widths[0]
        shape = "-".join(map(str, [channels, *widths, outputs]))

    steps, density = CALIBRATION_STEPS + MEASURED_STEPS, random.uniform(0.05, 0.5)
    if turn % 2:
        inputs, source = random.standard_normal((steps, channels)).astype(np.float32), "features"
    else:
        inputs, source = decoders.spike_counts(steps, channels, density, index), f"{density:.0%} fire"

    def built() -> nn.Module:
        weights = seed * COUNT + index
        if model:
            return decoders.seeded(model, weights)
        return decoders.build(kind.removeprefix("narrow "), inputs, widths, outputs, weights)

    return Drawn(kind, f"{kind} {shape}, {source}", inputs, built)


def exported(each: Drawn) -> ndtc.Decoder:
    return kept(each.name, lambda: ndtc.export(each.model(), each.inputs[:CALIBRATION_STEPS]))


def cycles(each: Drawn, decoder: ndtc.Decoder, core: str) -> tuple[float, list[float]]:
    """Ours and each peer's, on bins that export did not see."""
    inputs, board = each.inputs[CALIBRATION_STEPS:], core_board(core)
    ours = measure_ours(decoder, inputs, board, bounded=False).summary.cycles
    return ours, [peer.cycles for peer in measure_peers(peer_graph(decoder.source), inputs, board).values()]


def summary() -> str:
    """For each kind and core: the least speed-up over the better peer, and the median."""
    found: dict[str, dict[str, list[float]]] = {kind: {core: [] for core in cores()} for kind in KINDS}
    for each in (drawn(QUOTED_SEED, index) for index in range(COUNT)):
        decoder = exported(each)
        for core, ratios in found[each.kind].items():
            ours, others = cycles(each, decoder, core)
            ratios.append(min(others) / ours)
            if ratios[-1] < GOAL:
                click.echo(f"{each.name} on {core} is only {times(ratios[-1])}", err=True)
    rows = [
        [kind, *(f"{times(min(ratios))}, {times(median(ratios))}" for ratios in by_core.values())]
        for kind, by_core in found.items()
    ]
    by_core = ([ratio for kind in KINDS for ratio in found[kind][core]] for core in cores())
    met = [f"{sum(ratio >= GOAL for ratio in ratios)} of {COUNT}" for ratios in by_core]
    return table(["Least, median", *(f"`{core}`" for core in cores())], [*rows, [f"At least {GOAL}×", *met]])


@click.command(help=__doc__)
@click.argument("indices", nargs=-1, type=click.IntRange(min=0))
@click.option("--core", "chosen", multiple=True, type=click.Choice(cores()), help="May be repeated.")
@click.option("--seed", default=QUOTED_SEED, show_default=True)
def main(indices: Sequence[int], chosen: Sequence[str], seed: int) -> None:
    torch.set_num_threads(1)
    click.echo(table(["Index", "Decoder", "Core", "ndtc", *PEERS, "Against the better"], [], text_columns=3))
    for index in indices or range(COUNT):
        decoder = exported(each := drawn(seed, index))
        for core in chosen or cores():
            ours, others = cycles(each, decoder, core)
            click.echo(row([index, each.name, core, ours, *others, times(min(others) / ours)]))


if __name__ == "__main__":
    main()
