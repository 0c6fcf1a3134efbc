"""Closing and collecting: in any order, at exit, and in a forked child."""

import contextlib
import gc
import itertools
import weakref

import numpy as np
import pytest
from tests.python.core.support import MIB, descriptors, filled, rows_of, run, same

import stepwell as sw


@pytest.fixture(autouse=True)
def _no_collector():
    """Nothing may depend on the cycle collector, nor may it free earlier tests' objects here."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["context", "table", "export"])), ids="-".join
)
def test_objects_may_be_closed_or_dropped_in_any_order(order):
    before = descriptors()
    for closings in itertools.product([True, False], repeat=3):
        held = {"context": sw.Context(offload_cpu_size="1MB")}
        held["table"] = filled(9, 2, context=held["context"])
        held["export"] = held["table"].export_slices(slice_size=1)
        next(held["export"])
        closed = {}
        for name, closing in zip(order, closings, strict=True):
            assert name != order[0] or descriptors() > before
            if closing:
                closed[name] = held[name]
                held[name].close()
                held[name].close()
            del held[name]
            if "table" in held:
                same(held["table"][3], rows_of(3, 2))
            if "export" in held and "table" not in closed:
                next(held["export"])
        assert descriptors() == before


def test_closed_objects_say_so(tmp_path):
    with sw.Context() as context, filled(3, 1, optimizer=sw.SGD(), context=context) as table:
        slices = table.export_slices(slice_size=1)
        next(slices)
    for call in [
        lambda: table.get([1]),
        lambda: table.put([1], [[1]]),
        lambda: len(table),
        lambda: table.optimizer,
        lambda: table.context,
        lambda: next(slices),
        lambda: sw.save(tmp_path, {"t": table}),
        lambda: sw.Table(1, context=context),
        lambda: context.settings,
        table.export_slices,
        table.__enter__,
        context.stats,
        context.__enter__,
    ]:
        with pytest.raises(ValueError, match="closed"):
            call()
    assert "closed" in repr(context)


def test_table_outlives_its_context_and_still_spills_and_saves(tiny, roomy, tmp_path):
    table = sw.Table(128, context=tiny)
    tiny.close()
    table.get(range(5000))
    sw.save(tmp_path, {"t": table})
    assert sw.load(tmp_path, context=roomy)["t"].digest() == table.digest()
    assert table.context.stats()["disk_bytes"] > MIB


def test_closing_gives_the_budgets_back_despite_a_suspended_export(tiny):
    table = filled(5000, 128, context=tiny)
    slices = table.export_slices(slice_size=1)
    _, values, _ = next(slices)
    with pytest.raises(RuntimeError) as failure:
        table.export_data()
    table.close()
    assert failure.value.__traceback__ is not None
    assert tiny.stats()["disk_bytes"] == 0
    assert values.shape == (1, 128)


def test_failed_call_does_not_keep_its_table(roomy):
    table = sw.Table(1, context=roomy)
    with contextlib.suppress(ValueError):
        table.apply_gradients([1], [[1]])
    reference = weakref.ref(table)
    del table
    assert reference() is None


def test_a_finalizer_in_a_cycle_may_use_what_it_holds(tmp_path):
    code = """
        import gc

        class Run:
            def __del__(self):
                self.io.write(self.path, self.table.get([7]))
                print(self.tensor.read(), self.context.stats()["tensor_bytes"] > 0)

        def start():
            context = sw.Context(offload_cpu_size="4MB")
            held = dict(context=context, io=sw.IO(context=context))
            held.update(table=sw.Table(2, default_value=3, context=context))
            held.update(tensor=sw.Tensor([1, 2], context=context))
            run = Run()  # The youngest is finalized last.
            vars(run).update(held, itself=run, path=sys.argv[1])

        before = len(os.listdir("/proc/self/fd"))
        gc.disable()
        start()
        gc.collect()
        assert len(os.listdir("/proc/self/fd")) == before
        start()  # For the interpreter's exit.
    """
    assert run(code, tmp_path / "row").splitlines() == ["[1 2] True"] * 2
    same(np.fromfile(tmp_path / "row", np.float32), [3, 3])


def test_saves_and_loads_leave_no_descriptor_open(roomy, tmp_path):
    table, before = filled(10, 2, context=roomy), descriptors()
    for name in ("folder", "file.safetensors"):
        sw.save(tmp_path / name, {"t": table, "bias": np.ones(3)})
        loaded = sw.load(tmp_path / name, context=roomy)
        with pytest.raises(ValueError) as failure:
            sw.load(tmp_path / name, context=roomy, names=["absent"])
        assert (descriptors(), len(loaded), failure.type) == (before, 2, ValueError)


def test_memory_and_threads_come_back():
    printed = run("""
        keys = np.arange(1000)
        def work():
            table = sw.Table(256, context=sw.Context(offload_cpu_size="32MB", threads=4))
            for start in range(0, 20000, 1000):
                table.get(keys + start)
            return memory("VmRSS")
        work()
        before, threads = memory("VmRSS"), len(os.listdir("/proc/self/task"))
        busy = min(work() for _ in range(10))
        print(busy - before, memory("VmRSS") - before, len(os.listdir("/proc/self/task")) - threads)
    """)
    busy, left, threads = map(int, printed.split())
    assert busy > 16 * MIB
    assert left < 2 * MIB
    assert threads <= 0


def test_interpreter_exits_cleanly_with_everything_open_and_at_work(tmp_path):
    code = """
        import atexit
        context = sw.Context(offload_cpu_size="2MB")
        table = sw.Table(128, context=context)
        table.get(range(8000))
        table.itself, sys.kept, default = table, sw.Table(2, context=context), sw.Table(2)
        slices = table.export_slices(slice_size=1)
        next(slices)
        table.prefetch(range(500))

        def forever(call):
            started = threading.Event()
            def loop():
                while True:
                    call()
                    started.set()
            threading.Thread(target=loop, daemon=True).start()
            started.wait()

        if sys.argv[2] == "busy":
            forever(lambda: table.get(range(8000)))
            forever(lambda: sw.save(sys.argv[1] + "/background", {"t": table}))
        atexit.register(sw.save, sys.argv[1] + "/last", {"t": table})
    """
    for mode in ("idle", "busy"):
        run(code, tmp_path / mode, mode)
        assert len(sw.load(tmp_path / mode / "last", context=sw.Context())["t"]) == 8000


def test_forked_child_is_refused_the_parents_tables_and_does_them_no_harm(tmp_path):
    printed = run(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
        sw.set_offload_context({"offload_cpu_size": "1MB"})
        table = sw.Table(128)
        table.get(range(5000))
        digest, slices = table.digest(), table.export_slices(slice_size=1)
        next(slices)
        for closing in (True, False):
            if os.fork() == 0:
                for call in (table.clear, table.context.stats, lambda: next(slices),
                             lambda: sw.save(sys.argv[1], {"t": table})):
                    try:
                        call()
                    except RuntimeError as error:
                        assert "fork" in str(error)
                    else:
                        sys.exit("the call worked")
                assert "fork" in repr(table)
                if closing:
                    table.close()
                own = sw.Table(128)
                own.get(range(5000))
                assert own.digest() == digest and own.stats()["disk_rows"] > 0
                sys.exit()
            print(os.wait()[1], table.digest() == digest, len(next(slices)[0]), flush=True)
        """,
        tmp_path,
    )
    assert printed.splitlines() == ["0 True 1"] * 2


def test_fifty_rounds_of_four_children_forked_with_io_in_flight_do_no_harm(tmp_path):
    code = """
        import gc, signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
        context = sw.Context(offload_cpu_size="2MB")
        table, io = sw.Table(128, context=context), sw.IO(context=context)
        rows, stop = table.get(range(5000)), threading.Event()
        gc.freeze()  # Else each child's exit copies the heap.

        def read():
            while not stop.is_set():
                assert (table.get(range(5000)) == rows).all()

        def work(number):
            signal.alarm(60)
            if number == 0:
                sys.exit()
            try:
                uses[number - 1]()
            except RuntimeError as error:
                os._exit("fork" not in str(error))
            os._exit(1)

        uses = table.clear, io.wait_all, context.step
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        for round in range(50):
            token = io.write_async(sys.argv[1], rows[round], round * rows[0].nbytes)
            children = [os.fork() or work(number) for number in range(4)]
            assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
            io.wait(token)
        stop.set()
        reader.join()
        assert (table.get(range(5000)) == rows).all()
        assert np.fromfile(sys.argv[1], np.float32).tobytes() == rows[:50].tobytes()
    """
    run(code, tmp_path / "rows")
