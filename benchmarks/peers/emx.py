"""emx-onnx-cgen, which compiles the ONNX step function to plain C."""

import sys
from importlib import metadata
from pathlib import Path

import onnx

from ndtc.build.compiler import run_tool
from ndtc.graph import Graph
from ndtc.interchange import onnx_bytes
from ndtc.support.cache import cached

# Temporaries on the stack and weights in the C file, where the defaults are the heap and a file to read.
OPTIONS = (
    "--model-name=model",
    "--large-temp-threshold=0",
    "--large-weight-threshold=0",
    "--restrict-arrays",
)


def program(graph: Graph) -> tuple[list[str], list[str]]:
    """Sources and compiler flags."""
    model = onnx_bytes(graph)

    def generate(folder: Path) -> Path:
        (folder / "model.onnx").write_bytes(model)
        run_tool(
            [sys.executable, "-m", "emx_onnx_cgen", "compile", *OPTIONS, "model.onnx", "model.c"], folder
        )
        return folder / "model.c"

    code = cached([metadata.version("emx-onnx-cgen"), *OPTIONS, model], ".c", generate).read_text()
    _, *ports = onnx.load_model_from_string(model).graph.input
    sizes = [port.type.tensor_type.shape.dim[1].dim_value for port in ports]
    states = "".join(f"static float state_{n}[2][{size}];\n" for n, size in enumerate(sizes))
    # Two copies of each state take turns, which saves copying them back.
    before, after = (
        "".join(f", (void *)state_{n}[{side}]" for n in range(len(sizes))) for side in ("now", "!now")
    )
    step = (
        f"{code}\n{states}static int now;\n"
        "void decoder_step(void *unused, const float *input, float *output) {\n"
        f"    model((void *)input{before}, (void *)output{after});\n"
        "    now = !now;\n}\n"
    )
    return [step], []
