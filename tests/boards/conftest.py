from functools import cache

import pytest
from board_decoders import case


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    @cache
    def deployed(kind, target="cortex-m4", name="decoder"):
        folder = tmp_path_factory.mktemp("deployed") / "with space"
        case(kind).decoder.deploy(folder, target, name=name, allow_late=kind == "voltage")
        return folder / "library"

    return deployed
