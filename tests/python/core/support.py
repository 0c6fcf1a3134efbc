"""What the core tests share."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import stepwell as sw

MIB = 2**20
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

_PRELUDE = """
import os, sys, threading
import numpy as np
import stepwell as sw

def memory(field):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))
"""


def run(code, *arguments, prelude=_PRELUDE, cwd=None):
    """What `code` prints in a new interpreter, which must end well and complain of nothing."""
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    package_folder = os.path.dirname(os.path.dirname(os.path.abspath(sw.__file__)))
    environment = {**os.environ, "PYTHONPATH": package_folder, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False, cwd=cwd, env=environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def in_soak(*values):
    """A case of a parametrized test that only the long form has."""
    return pytest.param(*values, marks=pytest.mark.soak)


def same(actual, expected):
    """Equal in shape and in every element."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def rows_of(keys, dim):
    """Rows that tell keys and elements apart, and that float32 holds exactly."""
    keys = np.asarray(keys, np.int64)
    return (keys % 65521 * 256).astype(np.float32)[..., None] + np.arange(dim, dtype=np.float32)


def filled(count, dim, **options):
    """A table with `rows_of` the keys below `count`."""
    table = sw.Table(dim, **options)
    for start in range(0, count, 4096):
        keys = np.arange(start, min(start + 4096, count))
        table.put(keys, rows_of(keys, dim))
    return table


def contents(table):
    """Each key's row, as a list. Resets no status."""
    keys, values, _ = table.export_data(reset=False)
    assert len(set(keys.tolist())) == len(keys)
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def fill_until_refused(table):
    """Returns how many keys the table took, and the error of the put that it refused."""
    for start in range(0, 10**6, 500):
        keys = np.arange(start, start + 500)
        try:
            table.put(keys, rows_of(keys, table.value_shape[0]))
        except (sw.BudgetError, OSError) as error:
            return start, error
    raise AssertionError("the table took a million keys")


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def files_in(folder):
    return {path.name: path.stat().st_size for path in folder.iterdir()}


@contextlib.contextmanager
def midway(context, counter, action, past=MIB):
    """Runs `action` once, in a signal handler, when the block's I/O has moved `counter`."""
    before, acted = context.stats()[counter], []

    def handler(*_):
        if context.stats()[counter] > before + past:
            acted.append(True)
            action()
        else:
            signal.setitimer(signal.ITIMER_REAL, 1e-4)

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 1e-4)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert acted
