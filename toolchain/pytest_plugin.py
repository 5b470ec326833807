"""The `ndtc_check` fixture. pytest loads this in every project that has ndtc, so it imports little."""

import hashlib
import os
import re
from collections.abc import Callable
from typing import Any

import pytest

from ndtc.machine import GENERIC_BOARD


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ndtc").addoption(
        "--ndtc-record", action="store_true", help="record ndtc_check's baselines"
    )


def _file_name(test: str) -> str:
    safe = re.sub(r"[^\w.-]+", "-", test.replace("]", ""))[:100]
    # Names that differ only in what was replaced must not share a baseline.
    plain = re.fullmatch(r"[\w.]{1,50}(\[[\w.-]{1,49}\])?", test)
    return safe if plain else f"{safe}-{hashlib.sha256(test.encode()).hexdigest()[:8]}"


@pytest.fixture
def ndtc_check(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """ndtc_check(decoder, data, target, budgets=None, baseline=None) fails the test where
    a budget is broken, and gives the profile. Baselines are kept in `baselines/`, beside the test."""
    calls = 0

    def run(
        decoder: Any, data: Any, target: Any = GENERIC_BOARD, baseline: Any = None, **options: Any
    ) -> Any:
        __tracebackhide__ = True
        import ndtc
        from ndtc.regression import check

        nonlocal calls
        calls += 1
        if baseline is None:
            name = _file_name(request.node.nodeid.partition("::")[2].replace("::", "."))
            folder = request.path.parent / "baselines" / request.path.stem
            baseline = folder / (f"{name}.json" if calls == 1 else f"{name}.{calls}.json")
        try:
            decoder = ndtc.load(decoder) if isinstance(decoder, str | os.PathLike) else decoder
            result = check(
                decoder, data, baseline, target, record=request.config.getoption("ndtc_record"), **options
            )
        except ndtc.NdtcError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not result.passed:
            pytest.fail(str(result), pytrace=False)
        return result.profile

    return run
