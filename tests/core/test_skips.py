import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

def test_data(data): ...

@pytest.mark.skipif(True, reason="needs a tool")
def test_tool(): ...
"""


@pytest.mark.parametrize(("ci", "summary"), [("", "3 skipped"), ("true", "3 errors")])
def test_what_skips_elsewhere_fails_in_ci(ci, summary, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_one.py").write_text(TESTS)
    (tmp_path / "test_two.py").write_text("import pytest; pytest.importorskip('no_such_package')")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "NDTC_TEST_DATA": "absent"},
        capture_output=True,
        text=True,
    )
    assert summary in result.stdout and bool(result.returncode) == bool(ci)
