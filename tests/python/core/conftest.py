import faulthandler
import sys

import pytest

import stepwell as sw

pytest.register_assert_rewrite("tests.python.core.support", "tests.python.core.model")


@pytest.fixture(autouse=True)
def _end_a_deadlock():
    """A thread that is stuck in C cannot be interrupted, so show where it is and end the run."""
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def roomy():
    with sw.Context(offload_cpu_size="256MB") as context:
        yield context


@pytest.fixture
def tiny():
    with sw.Context(offload_cpu_size="1MB", offload_disk_size="1GB") as context:
        yield context
