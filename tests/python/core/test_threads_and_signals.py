"""Other threads, signal handlers and Ctrl-C during a call."""

import contextlib
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pytest
from tests.python.core.support import MIB, descriptors, files_in, filled, midway, rows_of, same

import stepwell as sw

ROWS, DIM = 48 * 1024, 256
TABLE_BYTES = ROWS * DIM * 4


@pytest.fixture
def table(roomy):
    """Large enough for a save or a load to look for signals a dozen times."""
    with filled(ROWS, DIM, context=roomy) as table:
        yield table


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@contextlib.contextmanager
def ctrl_c(context, counter, past=MIB):
    """Expects a real SIGINT, sent once `counter` has moved by `past`, to end the block."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            pytest.raises(KeyboardInterrupt),
            midway(context, counter, lambda: os.kill(os.getpid(), signal.SIGINT), past),
        ):
            yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def ctrl_c_midway(context, counter, first_pass=0):
    """Expects it to stop the block well before the end of its I/O."""
    start = context.stats()[counter] + first_pass
    with ctrl_c(context, counter, first_pass + 2 * MIB):
        yield
    assert context.stats()[counter] - start < 0.75 * TABLE_BYTES


@pytest.mark.parametrize(
    ("save", "name"), [(sw.save, "c"), (sw.save, "c.safetensors"), (sw.save_mindspore, "c.ckpt")]
)
def test_ctrl_c_stops_a_save_or_a_load_and_changes_nothing(roomy, table, tmp_path, save, name):
    path = tmp_path / name
    save(path, {"epoch": 1}, context=roomy)
    before = sorted(tmp_path.rglob("*")), descriptors()
    with ctrl_c_midway(roomy, "bytes_written"):
        save(path, {"epoch": 2, "t": table})
    assert (sorted(tmp_path.rglob("*")), descriptors()) == before
    assert sw.load(path, context=roomy) == {"epoch": 1}

    save(path, {"epoch": 2, "t": table})
    with sw.Context(offload_cpu_size="256MB") as other:
        before = descriptors()
        with ctrl_c(other, "bytes_read"):
            sw.load(path, context=other)
        # Opening a .ckpt file checks its CRC, in one call.
        with ctrl_c_midway(other, "bytes_read", TABLE_BYTES if name == "c.ckpt" else 0):
            sw.load(path, context=other)
        assert descriptors() == before
        loaded = sw.load(path, context=other)["t"]
        assert loaded.digest() == table.digest()
        assert other.stats()["host_peak_bytes"] < 1.5 * TABLE_BYTES + 16 * MIB


def test_ctrl_c_stops_work_on_a_large_array(roomy, tmp_path):
    path, objects = tmp_path / "c", {"w": np.zeros(TABLE_BYTES, np.uint8)}
    with ctrl_c_midway(roomy, "bytes_written"):
        sw.save(path, objects, context=roomy)
    sw.save(path, objects, context=roomy)
    for call in (sw.load, sw.verify, partial(sw.convert, target=tmp_path / "c.ckpt")):
        with ctrl_c_midway(roomy, "bytes_read"):
            call(path, context=roomy)
    assert list(files_in(tmp_path)) == ["c"]


def test_save_holds_back_writers_but_neither_readers_nor_the_interpreter(
    roomy, table, threads, tmp_path
):
    writes = []

    def meanwhile():
        writes.append(threads.submit(table.put, [0], np.full((1, DIM), -1)))
        # The writer now waits in C for this very thread, which would never wake if it had the GIL.
        assert not wait(writes, timeout=0.1).done
        same(threads.submit(table.get, 0, insert=False).result(), rows_of(0, DIM))

    with midway(roomy, "bytes_written", meanwhile):
        sw.save(tmp_path, {"t": table})
    writes[0].result()
    assert (sw.load(tmp_path, context=roomy)["t"][0][0], table[0][0]) == (0, -1)


def test_other_threads_run_during_a_lookup(table):
    keys, go, ran = np.arange(ROWS), threading.Lock(), []
    go.acquire()
    other = threading.Thread(target=lambda: ran.append(go.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, a thread loses the GIL only by releasing it.
    try:
        other.start()
        go.release()
        sum(range(10**6))
        assert not ran
        assert any(table.pool(keys, [0]).size and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_save_ends_well_when_another_thread_closes_its_table_and_context(
    roomy, table, threads, tmp_path
):
    digest, other = table.digest(), sw.Context(offload_cpu_size="256MB")

    def close_both():
        table.close()
        roomy.close()

    with midway(roomy, "bytes_written", lambda: threads.submit(close_both).result()):
        sw.save(tmp_path, {"t": table})
    assert sw.load(tmp_path, context=other)["t"].digest() == digest


def test_lookups_are_right_or_refused_when_their_table_is_closed(tiny, threads):
    keys = np.arange(3000)
    table, started = filled(3000, 128, context=tiny), threading.Barrier(4)

    def read():
        started.wait()
        with pytest.raises(ValueError, match="closed"):
            while True:
                same(table.get(keys)[:, -1], keys * 256 + 127)

    readers = [threads.submit(read) for _ in range(3)]
    started.wait()
    table.get(keys)
    table.close()
    for reader in readers:
        reader.result()
    assert tiny.stats()["disk_bytes"] == 0


def test_updates_from_many_threads_all_count_and_errors_stay_apart(roomy, threads):
    table = filled(64, 1, key_dtype="int32", optimizer=sw.SGD(1), context=roomy)

    def work(bad_key):
        for _ in range(100):
            table.apply_gradients(range(64), np.ones((64, 1)))
            with pytest.raises(ValueError, match=str(bad_key)):
                table.get(bad_key)

    list(threads.map(work, range(2**40, 2**40 + 4)))
    same(table[range(64)], rows_of(range(64), 1) - 400)


def test_signal_handler_may_read_during_a_save_and_is_refused_what_would_deadlock(
    roomy, table, tmp_path
):
    def handler():
        same(table.get(5, insert=False), rows_of(5, DIM))
        for call in [
            lambda: sw.save(tmp_path / "again", {"t": table}),
            lambda: sw.load(tmp_path / "earlier", context=roomy),
            lambda: table.get(-1),
            lambda: table.pool([-1], [0]),
            lambda: table.put([], []),
            lambda: table.import_data([], []),
            lambda: table.erase(1),
            table.export_data,
            table.evict,
            table.clear,
        ]:
            with pytest.raises(RuntimeError, match="signal handler"):
                call()

    sw.save(tmp_path / "earlier", {}, context=roomy)
    with midway(roomy, "bytes_written", handler):
        sw.save(tmp_path / "c", {"t": table})
    table.erase(1)
    assert len(table) == ROWS - 1


def test_export_may_be_collected_during_a_save_of_its_table(roomy, table, tmp_path):
    cycle = [table.export_slices(slice_size=1)]
    cycle.append(cycle)
    next(cycle[0])
    holder = [cycle]
    del cycle
    with midway(roomy, "bytes_written", lambda: (holder.clear(), gc.collect())):
        sw.save(tmp_path, {"t": table})
    assert len(next(table.export_slices(slice_size=1))[0]) == 1
