"""What every folder's tests need: settings that come from the test and not from the machine."""

import os
from collections.abc import Iterator

import pytest

_KEPT = ("STEPWELL_TEST_", "STEPWELL_BUILD_DIR")


@pytest.fixture(autouse=True, scope="session")
def _clean_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Hides the user's settings, from child processes too, and swaps into a temporary folder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("STEPWELL_") and not name.startswith(_KEPT):
                patch.delenv(name)
        patch.setenv("STEPWELL_OFFLOAD_PATH", str(tmp_path_factory.mktemp("swap")))
        yield
