"""What every folder's tests need: settings that come from the test and not from the machine."""

import gc
import os
import runpy
from collections.abc import Iterator
from pathlib import Path

import pytest

_KEPT = ("STEPWELL_TEST_", "STEPWELL_BUILD_DIR")
_STARTUP = Path(__file__).with_name("startup")

runpy.run_path(str(_STARTUP / "sitecustomize.py"))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if soak := item.get_closest_marker("soak"):
            variable = soak.kwargs.get("variable", "STEPWELL_TEST_SOAK")
            reason = f"a long form; set {variable}=1"
            item.add_marker(pytest.mark.skipif(variable not in os.environ, reason=reason))


def pytest_collection_finish() -> None:
    """Spares later collections of garbage the walk through all that has been imported."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _clean_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Hides the user's settings, from child processes too, and swaps into a temporary folder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("STEPWELL_") and not name.startswith(_KEPT):
                patch.delenv(name)
        patch.setenv("STEPWELL_OFFLOAD_PATH", str(tmp_path_factory.mktemp("swap")))
        patch.setenv("PYTHONPATH", str(_STARTUP), prepend=os.pathsep)
        yield
