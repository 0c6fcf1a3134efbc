"""Named files through `sw.IO`, checked against Python's own reads and writes."""

import array
import copy
import errno
import gc
import mmap
import os
import weakref

import ml_dtypes
import numpy as np
import pytest
from tests.python.core.support import MIB, descriptors, fill_until_refused, run
from tests.python.manual import blocks

import stepwell as sw


@pytest.fixture
def io(roomy):
    with sw.IO(context=roomy) as made:
        yield made


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def placed(size, shift=0):
    """Zeros that start `shift` bytes into a page."""
    return np.frombuffer(mmap.mmap(-1, size + shift + 1), np.uint8)[shift : shift + size]


def noise(size, shift=0):
    data = placed(size, shift)
    data[:] = np.frombuffer(np.random.default_rng(size).bytes(size), np.uint8)
    return data


@pytest.mark.parametrize("shift", [0, 3])
@pytest.mark.parametrize("size", [0, 1, 511, 4097, 28_824_000])
def test_a_size_that_is_not_aligned_keeps_its_last_piece(io, path, size, shift):
    data, back = noise(size, shift), placed(size, shift)
    io.write(path, data)
    io.read(path, back)
    assert np.array_equal(back, data)
    assert path.read_bytes() == data.tobytes()
    assert sum(io.stats().values()) == 2 * size


@pytest.mark.soak(variable="STEPWELL_TEST_LARGE")
@pytest.mark.parametrize("shift", [0, 8])
@pytest.mark.parametrize("size", [2**31 + 4096, 2**32 + 4104])
def test_one_transfer_past_32_bits_is_whole(io, path, size, shift):
    words, step = placed(size, shift).view(np.uint64), 2**22
    starts = range(0, words.size, step)

    def part(start):
        return np.arange(start, min(start + step, words.size), dtype=np.uint64)

    for start in starts:
        words[start : start + step] = part(start)
    io.write(path, words)
    words[:] = 0
    io.read(path, words)
    assert all(np.array_equal(words[start : start + step], part(start)) for start in starts)
    assert np.fromfile(path, np.uint64, offset=size - 8).tolist() == [words.size - 1]
    io.delete(path)


@pytest.mark.parametrize("shift", [0, 3])
@pytest.mark.parametrize("edge", [2**31, 2**32])
def test_offsets_on_both_sides_of_32_bits_are_exact(io, path, edge, shift):
    data, back, offset = noise(5 * 4096 + 7, shift), placed(5 * 4096 + 7, shift), edge - 2 * 4096
    io.write(path, data, offset)
    io.read(path, back, offset)
    assert np.array_equal(back, data)
    assert path.stat().st_size == offset + data.size
    assert np.array_equal(np.fromfile(path, np.uint8, offset=offset), data)
    io.delete(path)


def test_every_kind_of_buffer_is_its_bytes_in_c_order(io, path):
    grid = np.arange(12).reshape(3, 4)
    arrays = [grid.astype(ml_dtypes.bfloat16), grid.T, grid[:, ::2], grid[:0], np.float32(1.5)]
    others = [b"bytes", bytearray(b"more"), memoryview(b"strided")[::2], array.array("h", [1, 2])]
    for given in arrays + others:
        expected = given.tobytes() if hasattr(given, "tobytes") else bytes(given)
        io.create(str(path))
        io.wait(io.write_async(path, given))
        assert path.read_bytes() == expected
    path.write_bytes(b"abcdefghij")
    for target in (bytearray(8), np.zeros((2, 2), ml_dtypes.bfloat16), np.zeros(()), placed(8)):
        io.read(path, target, offset=2)
        assert np.asarray(target).tobytes() == b"cdefghij"


def test_an_array_like_is_filled_only_if_it_lends_its_memory(io, path):
    class Lender:
        def __init__(self, share):
            self.values, self.share = np.zeros(3, np.uint8), share

        def __array__(self, dtype=None, copy=None):
            return self.values[:] if self.share else self.values.copy()

    path.write_bytes(b"abc")
    lender = Lender(share=True)
    io.read(path, lender)
    assert lender.values.tobytes() == b"abc"
    with pytest.raises(TypeError, match="only copies"):
        io.read(path, Lender(share=False))


@pytest.mark.parametrize(
    ("method", "buffer", "offset", "kind"),
    [
        ("write", "text", 0, TypeError),
        ("write", [1, 2], 0, TypeError),
        ("write", np.array([None]), 0, TypeError),
        ("write", b"x", -1, ValueError),
        ("write", b"x", 2**63, ValueError),
        ("write", b"x", 1.0, TypeError),
        ("read", b"fixed", 0, ValueError),
        ("read", np.zeros((2, 3)).T, 0, ValueError),
        ("read", memoryview(bytearray(8))[::2], 0, ValueError),
    ],
)
def test_bad_arguments_raise_at_once_and_touch_nothing(io, path, method, buffer, offset, kind):
    for name in (method, f"{method}_async"):
        with pytest.raises(kind):
            getattr(io, name)(path, buffer, offset)
    assert not path.exists()


def test_a_token_belongs_to_its_handle_and_a_closed_handle_says_so(io, roomy, path):
    token = io.write_async(path, b"x")
    with pytest.raises(ValueError, match="another IO"):
        sw.IO(context=roomy).wait(token)
    with pytest.raises(TypeError):
        io.poll(1)
    with pytest.raises(TypeError):
        copy.copy(io)
    io.close()
    with pytest.raises(ValueError, match="closed"):
        io.wait(token)


def test_waiting_with_nothing_queued_or_twice_returns(io, path):
    io.wait_all()
    token = io.write_async(path, b"")
    io.wait(token)
    io.wait(token)
    assert io.poll(token)
    assert path.read_bytes() == b""


def test_a_read_never_creates_a_file(io, path):
    with pytest.raises(FileNotFoundError, match="data"):
        io.read(path, bytearray(1))
    token = io.read_async(path, bytearray(1))
    with pytest.raises(FileNotFoundError):
        io.wait(token)
    assert not path.exists()


def test_a_truncated_file_fails_the_tokens_that_reach_past_its_end(io, path):
    data, back = noise(8 * 5000).reshape(8, -1), np.zeros((8, 5000), np.uint8)
    io.write(path, data)
    os.truncate(path, 4 * 5000 - 1)
    tokens = [io.read_async(path, back[i], i * 5000) for i in range(8)]
    with pytest.raises(OSError, match=r"offset 15,000 .* \(and 4 more failed\)"):
        io.wait_all()
    for token in tokens[:3]:
        io.wait(token)
    assert np.array_equal(back[:3], data[:3])
    for token in tokens[3:]:
        with pytest.raises(OSError, match="the file ends") as caught:
            io.wait(token)
        assert caught.value.errno == errno.ENODATA


def test_closing_raises_a_failure_that_nothing_waited_for_and_dropping_logs_it(path, caplog):
    with pytest.raises(FileNotFoundError), sw.IO() as io:
        io.read_async(path, bytearray(1))
    assert not caplog.records
    sw.IO().read_async(path, bytearray(1))
    assert "nothing waited for" in caplog.text


def test_a_disk_that_fills_mid_write_keeps_earlier_data_and_work_resumes(path):
    run(
        """
        import errno, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        io, path, data = sw.IO(), sys.argv[1], np.arange(300_000)
        io.write(path, data[:1000])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_001, limits[1]))
        try:
            io.write(path, data[1000:], 8000)
            sys.exit("no error")
        except OSError as error:
            assert error.errno == errno.EFBIG
        back = np.zeros_like(data)
        io.read(path, back[:1000])
        assert (back[:1000] == data[:1000]).all()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        io.write(path, data[1000:], 8000)
        """,
        path,
    )
    assert np.array_equal(np.fromfile(path, np.int64), np.arange(300_000))


def test_descriptors_and_memory_stay_level_over_200_rounds(roomy, tmp_path):
    data = noise(10_000)
    gc.collect()
    before = descriptors(), roomy.stats()["host_bytes"]
    for number in range(200):
        io, path = sw.IO(context=roomy), tmp_path / str(number)
        io.create(path)
        io.write_async(path, data, offset=1)
        io.delete(path)
        assert descriptors() == before[0]
    del io
    assert (descriptors(), roomy.stats()["host_bytes"]) == before
    assert not list(tmp_path.iterdir())


def test_processes_that_share_every_block_keep_each_others_bytes(path):
    run(
        """
        data = np.arange(200_000, dtype=np.uint32).view(np.uint8)
        edges = [0, *np.cumsum(np.resize([1, 700, 9001, 33, 3000], 300)), data.size]
        child = os.fork()
        with sw.IO() as io:
            for i in range(child == 0, len(edges) - 1, 2):
                io.write_async(sys.argv[1], data[edges[i] : edges[i + 1]], edges[i])
        assert child == 0 or os.wait()[1] == 0
        """,
        path,
    )
    assert np.array_equal(np.fromfile(path, np.uint32), np.arange(200_000))


def test_a_buffer_lives_until_its_transfer_ends_even_if_the_handle_is_dropped(tiny, path):
    io, data = sw.IO(context=tiny), noise(2 * MIB).copy()
    expected, watched = data.tobytes(), weakref.ref(data)
    token = io.write_async(path, data)
    del data
    assert watched() is not None
    tiny.close()
    del io
    assert watched() is None, token
    assert path.read_bytes() == expected


def test_a_ctrl_c_as_the_handle_is_dropped_frees_no_buffer_in_flight(tmp_path):
    code = """
        import gc, weakref
        def interrupt_closing(frame, *_):
            if frame.f_code.co_name == "close":
                print("interrupted")
                raise KeyboardInterrupt
        io, data = sw.IO(), np.arange(300_000)
        watched = weakref.ref(data)
        io.write_async("data", data)
        del data
        sys.unraisablehook = lambda _: None
        sys.settrace(interrupt_closing)
        del io
        gc.collect()
        print("freed" if watched() is None else "kept")
        """
    assert run(code, cwd=tmp_path).split() == ["interrupted", "kept"]


def test_buffers_are_held_while_in_flight_and_let_go_without_a_wait(io, path):
    data = bytearray(b"abc")
    io.write_async(path, data)
    with pytest.raises(BufferError):
        data.clear()
    io.read(path, bytearray(3))
    io.write_async(path, b"d", 3)
    data.clear()


def test_a_write_in_flight_at_exit_is_finished_where_it_was_aimed(tmp_path):
    code = """
        import ctypes
        io = sw.IO(context=sw.Context(offload_cpu_size="1MB"))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(io))  # So that it is never freed.
        io.write_async("first", np.arange(300_000))
        io.write_async("second", np.arange(300_000))
        os.mkdir("other")
        os.chdir("other")
        """
    run(code, cwd=tmp_path)
    assert np.array_equal(np.fromfile(tmp_path / "second", np.int64), np.arange(300_000))


def test_a_failure_that_nothing_waited_for_is_logged_at_exit(tmp_path):
    code = """
        import logging
        logging.basicConfig(stream=sys.stdout)
        io = sw.IO()
        io.write_async("missing/data", b"abc")
        """
    told = run(code, cwd=tmp_path)
    assert told.count("nothing waited for") == 1
    assert "missing/data" in told


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a memory-backed folder")
def test_collecting_another_handle_within_a_warning_does_not_hang():
    code = """
        import faulthandler, gc, logging, tempfile
        faulthandler.dump_traceback_later(30, exit=True)
        logging.basicConfig(stream=sys.stdout)
        logging.getLogger("stepwell").addFilter(lambda _: gc.collect() >= 0)
        gc.disable()
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file, sw.IO() as io:
            cycle = [sw.IO()]
            cycle.append(cycle)
            cycle[0].write_async(file.name, np.zeros(2**21))
            del cycle
            io.write(file.name, b"x")
        """
    assert run(code).count("has no direct I/O") == 1


def test_forked_children_are_refused_and_leave_the_parents_transfers_whole(path):
    run(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        io, data = sw.IO(), np.arange(200_000)
        for number in range(10):
            io.write_async(sys.argv[1], data + number)
            back = np.zeros_like(data)
            token = io.read_async(sys.argv[1], back)
            if os.fork() == 0:
                try:
                    io.wait(token)
                except RuntimeError as error:
                    if number % 2:
                        io.close()
                    sys.exit("fork" not in str(error))
                sys.exit(1)
            io.wait(token)
            assert os.wait()[1] == 0 and (back == data + number).all()
        """,
        path,
    )


def test_unaligned_transfers_work_with_the_budget_spent_and_keep_to_it(path):
    with sw.Context(offload_cpu_size="1MB", offload_disk_size=0) as context:
        table = sw.Table(8, context=context)
        assert isinstance(fill_until_refused(table)[1], sw.BudgetError)
        data, back = noise(2 * MIB, 1), placed(2 * MIB, 2)
        with sw.IO(context=context) as io:
            io.write(path, data)
            io.read(path, back)
        assert np.array_equal(back, data)
        assert context.stats()["host_peak_bytes"] <= MIB
        assert context.stats()["bytes_written"] == 2 * MIB


def test_a_plugin_that_is_missing_warns_and_falls_back(path):
    with pytest.warns(RuntimeWarning, match="aio_plugin 'libnowhere.so:entry' is not used"):
        context = sw.Context(aio_plugin="libnowhere.so:entry", aio_engine="threads")
    assert context.stats()["io_engine"] == "threads"
    assert context.settings["aio_plugin"] == "libnowhere.so:entry"
    sw.IO(context=context).write(path, b"abc")
    assert path.read_bytes() == b"abc"


def test_the_manuals_example_runs(tmp_path):
    run(blocks("io.md")[0], prelude="", cwd=tmp_path)
