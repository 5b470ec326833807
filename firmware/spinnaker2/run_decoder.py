"""Run the decoder on one PE of your board, as a py-spinnaker2 custom model."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import vendor

HERE = Path(__file__).resolve().parent
CHIP = HERE.parent / "chip"
APP = "ndtc_decoder"


class Exchange:
    """What the next run writes into the PE, and the words that the last one read back."""

    def __init__(self, mem: Path) -> None:
        self.mem = mem
        self.writes: list[tuple[int, bytes]] = []
        self.results: dict[str, np.ndarray] = {}


def register(manifest: dict[str, Any], exchange: Exchange) -> None:
    """UNCONFIRMED: `pe_config` is written for the host API of 2025, and we assume that a recordable region's
    `format_raw_results` is given the words that were read under its name. All such guesses are in here."""
    models, configuration = vendor.module("neuron_models"), vendor.module("configuration")
    synapses, (entry,) = vendor.module("synapses"), manifest["pes"]

    def region(region_name: str) -> type:
        class Region(vendor.module("neuron_models.regions").BaseRegionType):  # type: ignore[misc]
            name, recordable = region_name, True

            @classmethod
            def format_memory_region(cls, ctx: Any, _pipeline_ctx: Any) -> list[int]:
                return []  # `pe_config` writes all that the PE needs

            @classmethod
            def format_raw_results(cls, raw_data: Any, ctx: Any) -> Any:
                exchange.results[cls.name] = np.array(raw_data, "<u4")
                return raw_data

        return Region

    class Decoder(vendor.module("neuron_models.neuron_application").BaseNeuronApplication):  # type: ignore[misc]
        app_name = dir_name = APP
        error_log_address, first_address = manifest["error_log_address"], manifest["first_address"]
        max_atoms_per_core, reset = 1, "reset_by_subtraction"
        # The class must have these, though the program has no synapses or neurons of the vendor's kind.
        sw_spec = synapses.SynapseWordSpec(synapses.SynapseWordSize.SIZE_16, 4, 3, 1, 8)
        default_params: dict[str, Any] = {}  # noqa: RUF012
        layout = [region(name) for name in entry["read_back"]]  # noqa: RUF012

        @classmethod
        def get_app_path(cls) -> Path:
            return HERE / APP

        def pe_config(self, pe: Any, mapper: Any, sim_cfg: Any, debug: bool = False) -> Any:
            config = configuration.PEConfig(pe, APP, str(exchange.mem))
            for address, data in exchange.writes:
                config.add_mem_data_to_send(address // 4, np.frombuffer(data, "<u4").tolist())
            for name in entry["read_back"]:
                place = entry["regions"][name]
                config.add_mem_region_to_read(
                    name, configuration.MemoryRegion(place["address"] // 4, place["bytes"] // 4)
                )
            return config

    models.register_custom_model(model_class=Decoder)


def run(
    inputs: np.ndarray, board: vendor.Board, mem: str | None = None, tick_s: float | None = None
) -> np.ndarray:
    """The outputs, time by outputs. The recording goes in chunks, and the state comes back between them."""
    manifest = json.loads((CHIP / "manifest.json").read_text())
    (entry,), rows = manifest["pes"], manifest["rows"]
    regions, exchange = entry["regions"], Exchange(Path(mem or CHIP / entry["mem"]).resolve())
    inputs = vendor.checked(inputs, manifest["inputs"], manifest["input_type"])[:, slice(*entry["inputs"])]
    padding = regions["inputs"]["bytes"] // rows // inputs.itemsize - inputs.shape[1]
    period = manifest["timer_period"] if tick_s is None else max(1, round(tick_s * 1e6))
    loads = [(load["address"], (CHIP / load["file"]).read_bytes()) for load in entry["load"]]
    register(manifest, exchange)
    snn, outputs, missed = vendor.module("snn"), [], 0
    for start in range(0, len(inputs), rows):
        chunk = np.pad(inputs[start : start + rows], ((0, 0), (0, padding)))
        contents = {"settings": np.array([period, len(chunk), rows, start > 0], "<u4"), "inputs": chunk}
        contents |= {"state": exchange.results["state"]} if start else {}
        exchange.writes = loads + [
            (regions[name]["address"], data.tobytes()) for name, data in contents.items()
        ]
        exchange.results = {}
        network = snn.Network(APP)
        network.add(snn.Population(1, APP, params={}, name=APP, record=entry["read_back"]))
        board.open().run(network, time_steps=len(chunk), sys_tick_in_s=period / 1e6)
        if exchange.results.keys() != set(entry["read_back"]):
            raise vendor.RunError("py-spinnaker2 handed back no regions; see register() in run_decoder.py")
        done, steps, missed_here, _ = exchange.results["status"].tolist()
        if (done, steps) != (1, len(chunk)):
            raise vendor.RunError(
                f"the PE finished {steps} of {len(chunk)} steps; if none, check the interrupt numbers in "
                "chip.h, and otherwise give a longer --tick-s"
            )
        missed += missed_here
        outputs.append(exchange.results["outputs"].view("<f4").reshape(rows, -1)[: len(chunk)])
    if missed:
        print(f"Warning: {missed} of {len(inputs)} steps missed their tick of {period} us")
    return np.concatenate(outputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    vendor.board_options(parser)
    parser.add_argument("--mem", help="an s2app.mem that you built, in place of ndtc's image")
    parser.add_argument("--tick-s", type=float, help="seconds a step, in place of the bin width")
    vendor.main(parser, run, CHIP / "manifest.json")
