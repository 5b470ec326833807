import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Workers run side by side, and the models are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def _failed_in_ci(report):
    """CI has all the data and every tool, so a skip there would hide that one has gone missing."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]}; no test may skip when CI=true"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_in_ci((yield))


def pytest_configure(config):
    """The build cache is new for each run, and its workers share it."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="ndtc-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["NDTC_CACHE"] = cache.name


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    from ndtc.emulator.native import meter_library

    meter_library()  # some tests import Unicorn, and the emulator is many times slower if that comes first
    collected = yield
    gc.freeze()  # or every full collection walks all of PyTorch
    return collected


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings and other people's trained models."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("NDTC_TEST_DATA", default)).resolve()
    if not folder.is_dir():
        pytest.skip("no real test data; set NDTC_TEST_DATA to its folder")
    return folder
