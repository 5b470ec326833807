"""The tables of emulated cycles."""

from collections.abc import Sequence

import numpy as np
from measuring import measure_ours, measure_peers, network_graph
from tables import table, times
from workloads import CMSIS_NN, exported, workload

from ndtc.metrics import r2

MAX_LOSS = 0.01


def ours(names: Sequence[str]) -> str:
    rows = []
    for name in names:
        result = measure_ours(exported(name), workload(name).inputs)
        mean = result.summary
        speed_up = times(CMSIS_NN[name] / mean.cycles)
        cycles = [mean.cycles, result.most, result.worst_case, CMSIS_NN[name], speed_up]
        rows.append([f"`{name}`", *cycles, mean.flash, mean.ram, f"{mean.agreement:.5f}"])
    head = [
        "Workload",
        "Mean",
        "Most seen",
        "Worst case",
        "CMSIS-NN",
        "Speed-up",
        "Flash",
        "RAM",
        "R² to float",
    ]
    return table(head, rows)


def peers(names: Sequence[str]) -> str:
    rows = []
    for name in names:
        load = workload(name)
        our_cycles = measure_ours(exported(name), load.inputs).summary.cycles
        graph = network_graph(load.network, load.network_inputs)
        for peer, result in measure_peers(graph, load.network_inputs).items():
            figures = [result.cycles, times(result.cycles / our_cycles), result.flash, result.ram]
            rows.append([f"`{name}`", peer, f"`{result.built_by}`", *figures, f"{result.agreement:.5f}"])
    head = ["Workload", "Peer", "Best build", "Mean", "Our speed-up", "Flash", "RAM", "R² to float"]
    return table(head, rows, text_columns=3)


def size(names: Sequence[str]) -> str:
    rows = []
    for name in names:
        decoder = exported(name, optimize="size")
        result = measure_ours(decoder, workload(name).inputs).summary
        bits = {8 * node["weight"].itemsize for node in decoder.quantized.nodes if node.op == "linear"}
        figures = [result.cycles, times(CMSIS_NN[name] / result.cycles), result.flash, result.ram]
        rows.append([f"`{name}`", ", ".join(map(str, sorted(bits))), *figures, f"{result.agreement:.5f}"])
    return table(
        ["Workload", "Weight bits", "Mean", "Against CMSIS-NN", "Flash", "RAM", "R² to float"], rows, 2
    )


def max_loss(names: Sequence[str]) -> str:
    recording, rows = workload("sscdl").recording, []
    for label, options in [("default", {}), (f"`--max-loss {MAX_LOSS}`", {"max_loss": MAX_LOSS})]:
        result = measure_ours(exported("sscdl", **options), recording.counts)
        score = r2(recording.behaviour[recording.mask], result.outputs[recording.mask])
        mean = result.summary
        rows.append([label, mean.cycles, times(CMSIS_NN["sscdl"] / mean.cycles), mean.flash, f"{score:.4f}"])
    return table(["`sscdl`", "Mean", "Against CMSIS-NN", "Flash", "Task R², 15 days later"], rows)


def all_active(names: Sequence[str]) -> str:
    rows = []
    for name in names:
        counts = np.random.default_rng(0).integers(1, 5, (500, workload(name).inputs.shape[1]), np.uint8)
        result = measure_ours(exported(name), counts)
        cycles = [result.summary.cycles, result.worst_case]
        rows.append(
            [f"`{name}`", *cycles, CMSIS_NN[name], *(times(CMSIS_NN[name] / each) for each in cycles)]
        )
    head = ["Every input fires", "Worst case", "CMSIS-NN", "Speed-up", "In the worst case"]
    return table(["Workload", *head], rows)
