"""The tables of emulated cycles for the five workloads."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from cmsis_nn import CYCLES
from measuring import PEERS, OurResult, measure_ours, measure_peers, network_graph
from tables import table, times
from workloads import exported, workload

from ndtc.machine.board import load_board
from ndtc.metrics import r2

STEPS, MAX_LOSS = 3000, 0.01
USUAL = "stm32f405"
ONE_FOR_EACH_CORE = ("microbit", "rp2040", USUAL, "rp2350")
TITLES = {
    "sscdl": "SSCDL, with its preprocessing",
    "egru-2": "EGRU, 2 units",
    "egru-64": "EGRU, 64 units",
    "snn2": "NeuroBench's spiking net",
    "ann2d": "NeuroBench's perceptron",
}


@cache
def _measured(name: str, target: str) -> OurResult:
    return measure_ours(exported(name), workload(name).inputs[:STEPS], target)


def _by_chip(labels: dict[str, str], targets: Iterable[str], cell: Callable[[OurResult, int], str]) -> str:
    boards = list(map(load_board, targets))
    head = [
        f"`{board.name}`: {board.core.name.removeprefix('cortex-').upper().replace('PLUS', '+')}, "
        f"{board.clock_hz / 1e6:g} MHz"
        for board in boards
    ]
    rows = [
        [label, *(cell(_measured(name, board.name), CYCLES[board.name][name]) for board in boards)]
        for name, label in labels.items()
    ]
    return table(["Decoder", *head], rows)


def _mean(ours: OurResult, peer: int) -> str:
    return f"{ours.summary.cycles:,.0f} ({times(peer / ours.summary.cycles)})"


def speed(names: Sequence[str]) -> str:
    return _by_chip({name: TITLES[name] for name in names}, ONE_FOR_EACH_CORE, _mean)


def chips(names: Sequence[str]) -> str:
    return _by_chip({name: f"`{name}`" for name in names}, CYCLES, _mean)


def worst(names: Sequence[str]) -> str:
    labels = {name: f"`{name}`" for name in names}
    return _by_chip(labels, CYCLES, lambda ours, peer: f"{ours.worst_case:,} / {peer:,}")


def peers(names: Sequence[str]) -> str:
    rows = []
    for name in names:
        load, ours = workload(name), _measured(name, "cortex-m4").summary.cycles
        others = measure_peers(network_graph(load.network, load.network_inputs), load.network_inputs).values()
        rows.append(
            [f"`{name}`", ours, *(f"{each.cycles:,.0f} ({times(each.cycles / ours)})" for each in others)]
        )
    return table(["Decoder", "ndtc", *PEERS], rows)


def size(names: Sequence[str]) -> str:
    rows = []
    for name in names:
        small = measure_ours(
            exported(name, optimize="size"), workload(name).inputs[:STEPS], USUAL, bounded=False
        )
        usual = _measured(name, USUAL).summary
        figures = [small.summary.cycles, small.summary.flash, small.summary.ram]
        rows.append([f"`{name}`", f"{usual.agreement:.5f}", usual.flash, usual.ram, *figures])
    return table(["Decoder", "R² to float", "Flash", "RAM", "Small: cycles", "Flash", "RAM"], rows)


def max_loss(names: Sequence[str]) -> str:
    recording, rows = workload("sscdl").recording, []
    for label, options in [("default", {}), (f"`--max-loss {MAX_LOSS}`", {"max_loss": MAX_LOSS})]:
        decoder = exported("sscdl", **options)
        score = r2(recording.behaviour[recording.mask], decoder.run(recording, target="host")[recording.mask])
        result = measure_ours(decoder, recording.counts[:STEPS], USUAL, bounded=False)
        rows.append([label, _mean(result, CYCLES[USUAL]["sscdl"]), result.summary.flash, f"{score:.4f}"])
    return table(["`sscdl`", "Cycles", "Flash", "Task R², 15 days later"], rows)
