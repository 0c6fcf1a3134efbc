"""Swap files that are damaged or refuse direct I/O, as Python sees them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tests.python.core.support import MIB, filled, rows_of, run

import stepwell as sw


def swap_files(folder):
    """They have no names, so they are reached through this process's descriptors."""
    links = Path("/proc/self/fd").iterdir()
    return [link for link in links if link.is_file() and link.readlink().parent == folder]


def halve(file):
    os.truncate(file, file.stat().st_size // 2)


def flip_a_byte(file):
    with open(file, "r+b") as opened:
        opened.seek(MIB + 100)
        (byte,) = opened.read(1)
        opened.seek(MIB + 100)
        opened.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("damage", [halve, flip_a_byte])
@pytest.mark.parametrize("kind", [sw.Table, sw.Tensor])
def test_a_damaged_swap_file_raises_and_gives_no_wrong_value(tmp_path, kind, damage):
    context, rows = sw.Context(offload_cpu_size="2MB", offload_path=tmp_path), 4096
    expected = rows_of(range(rows), 256)
    if kind is sw.Table:
        stored = filled(rows, 256, context=context)
    else:
        stored = sw.Tensor(expected, context=context)
        stored.offload("disk")
    damage(max(swap_files(tmp_path), key=os.path.getsize))

    def is_refused(first):
        try:
            if kind is sw.Table:
                found = stored.get(range(first, first + 4), insert=False)
            else:
                found = stored.read(start=first, stop=first + 4)
        except (sw.CorruptError, OSError):
            return True
        assert np.array_equal(found, expected[first : first + 4])
        return False

    assert set(map(is_refused, range(0, rows, 4))) == {False, True}


REFUSING_DIRECT_WRITES = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

ssize_t __real_pwrite(int, const void *, size_t, off_t);

ssize_t __wrap_pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    if (!(fcntl(descriptor, F_GETFL) & O_DIRECT))
        return __real_pwrite(descriptor, bytes, size, offset);
    errno = EINVAL;
    return -1;
}
"""


def test_a_handler_that_is_told_of_the_page_cache_may_use_the_table(tiny, tmp_path, pytestconfig):
    if not tiny.stats()["direct_io"]:
        pytest.skip("the temporary folder has no direct I/O")
    root, plugin = pytestconfig.rootpath, tmp_path / "refusing.so"
    (tmp_path / "refusing.c").write_text(REFUSING_DIRECT_WRITES)
    sources = [root / "examples/io_plugin.c", tmp_path / "refusing.c"]
    flags = ["-shared", "-fPIC", "-pthread", f"-I{root}/include", "-Wl,--wrap=pwrite"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-o", plugin], check=True)
    code = """
        import faulthandler, logging
        faulthandler.dump_traceback_later(60, exit=True)
        table = sw.Table(128, context=sw.Context(offload_cpu_size="1MB", aio_plugin=sys.argv[1]))

        class Handler(logging.Handler):
            def emit(self, record):
                table.put([-1], np.ones((1, 128)))
                print(threading.current_thread().name, record.getMessage())

        logging.getLogger("stepwell").addHandler(Handler())
        first = table.get(range(5000))
        assert (table.get(range(5000)) == first).all()
        assert -1 in table and not table.context.stats()["direct_io"]
    """
    (told,) = run(code, plugin).splitlines()
    assert told.startswith("MainThread direct I/O is refused")
