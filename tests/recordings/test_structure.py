import ast
from pathlib import Path

import ndtc.recordings

SHARED = ["recording", "contents", "behaviours", "clocks", "bins"]
READERS = ["tables", "variables", "columns", "matlab_elements", "matlab", "matlab_layouts", "nwb"]
LINE = [*SHARED, *READERS, "assembly", "channels", "decoder_form", "sources", "outputs", "summary"]
LINE += ["classes", "side", "__init__"]


def test_a_module_imports_only_those_before_it():
    for path in Path(ndtc.recordings.__file__).parent.glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        own = {module.rpartition(".")[2] for module in modules if module.startswith("ndtc.recordings")}
        assert own <= set(LINE[: LINE.index(path.stem)]), path.name
