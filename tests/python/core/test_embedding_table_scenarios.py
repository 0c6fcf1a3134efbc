"""Faults that users of other embedding tables have reported, each with its right result."""

import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.python.core.support import (
    INT64_MAX,
    INT64_MIN,
    MIB,
    contents,
    filled,
    rows_of,
    run,
    same,
)

import stepwell as sw
from stepwell._files import Saver, commit
from stepwell._native import lib


class Shards:
    """One table spread over several, as the ranks of a job would hold it."""

    def __init__(self, tables):
        self.tables = list(tables)

    @classmethod
    def new(cls, count, dim, **options):
        return cls(sw.Table(dim, **options) for _ in range(count))

    @classmethod
    def load(cls, count, path, context):
        return cls(sw.load(path, context=context, shard=i, shards=count)["t"] for i in range(count))

    def train(self, keys, targets):
        owners = sw.shard_keys(keys, len(self.tables))
        for shard, table in enumerate(self.tables):
            own = owners == shard
            table.apply_gradients(keys[own], table.get(keys[own]) - targets[own])

    def save(self, path):
        """As stepwell.torch saves the shards of its ranks."""
        context, parts = self.tables[0].context, []
        for shard, table in enumerate(self.tables):
            with Saver(context, path, lib.SW_FORMAT_FOLDER, False) as saver:
                saver.add_table("t", table, shard, len(self.tables))
                parts.append(saver.write_part())
        commit(context, path, parts)

    def contents(self):
        rows = {key: row for table in self.tables for key, row in contents(table).items()}
        assert len(rows) == sum(map(len, self.tables))
        return rows


def batch(step, dim, keys=1000):
    random = np.random.default_rng(step)
    return random.integers(keys, size=500), random.random((500, dim), np.float32)


# Keys and batches


@pytest.mark.parametrize("count", [1, 4])
def test_negative_and_extreme_keys_get_rows_of_their_own(roomy, tmp_path, count):
    keys = np.array([0, -1, -2, -5, -7, INT64_MIN, INT64_MAX])
    targets = rows_of(range(1, 8), 2)
    shards = Shards.new(count, 2, default_value="zeros", optimizer=sw.SGD(1), context=roomy)
    shards.train(keys, targets)
    shards.save(tmp_path)
    expected = dict(zip(keys.tolist(), targets.tolist(), strict=True))
    assert Shards.load(count, tmp_path, roomy).contents() == expected


def test_no_key_is_mistaken_for_a_marker(roomy):
    table, sizes = sw.Table(2, context=roomy), []
    for call, keys in [(table.get, [-1, -2, -3, -4]), (table.erase, [-2]), (table.get, [-2])]:
        call(keys)
        sizes.append(len(table))
    assert sizes == [4, 3, 4]
    assert sorted(table.export_data()[0]) == [-4, -3, -2, -1]


def test_key_repeated_in_a_batch_gets_one_row_and_one_update(roomy):
    optimizer = sw.Adagrad(lr=0.5, initial_accumulator_value=1e8)
    table, keys = sw.Table(4, optimizer=optimizer, context=roomy), [42] * 10000
    rows = table.get(keys)
    same(rows, np.broadcast_to(rows[0], rows.shape))
    table.apply_gradients(keys, np.ones((10000, 4)))
    assert len(table) == 1
    np.testing.assert_allclose(table[42], rows[0] - 0.5 * 1e4 / (1e8 + 1e4**2) ** 0.5, rtol=1e-6)


def test_evaluation_takes_unknown_keys_no_keys_and_empty_bags(tiny):
    table = filled(4000, 128, default_value=0.5, context=tiny)
    same(table.get([-1, -2], insert=False), np.full((2, 128), 0.5))
    same(table.get([], insert=False), np.empty((0, 128)))
    for mode in ("sum", "mean"):
        same(table.pool([], [0, 0, 0], mode, insert=False), np.zeros((3, 128)))
    assert len(table) == 4000


def test_key_has_one_first_value_in_any_order_and_process(roomy):
    table = sw.Table(4, seed=9, context=roomy)
    rows = table.get([1, 2, 3])
    same(table.get([3, 2, 1]), rows[::-1])
    assert len(np.unique(rows)) == rows.size
    assert run("print(sw.Table(4, seed=9).get([3, 2, 1]).tolist())") == str(rows[::-1].tolist())
    assert not np.isin(sw.Table(4, seed=10, context=roomy).get([1, 2, 3]), rows).any()


@pytest.mark.parametrize("dim", [1, 3, 1025, 2048])
def test_every_element_of_a_wide_row_comes_back(roomy, dim):
    keys = np.arange(8192)
    values = np.arange(8192 * dim, dtype=np.float32).reshape(8192, dim)
    table = sw.Table(dim, context=roomy)
    table.put(keys, values)
    assert np.array_equal(table.get(keys[::-1]), values[::-1])
    assert np.array_equal(table.pool(keys, keys), values)


@pytest.mark.soak(variable="STEPWELL_TEST_LARGE")
def test_rows_are_exact_past_2_to_the_31_elements_and_2_to_the_32_bytes():
    """It takes 10 GiB of memory and 5 GiB of disk."""
    count, dim = 2**20 + 2**16, 2048
    context = sw.Context(offload_cpu_size="128MB", offload_disk_size="8GB")
    table = sw.Table(dim, value_dtype="float16", context=context)
    pattern = np.tile(np.arange(dim, dtype=np.float32), (4096, 1))

    def expected(keys):
        pattern[:, 0], pattern[:, -1] = divmod(keys, 2048)  # float16 holds them all.
        return pattern

    def check(keys, values):
        assert values.shape == (count, dim) and values.size > 2**31
        for part, rows in zip(keys.reshape(-1, 4096), values.reshape(-1, 4096, dim), strict=True):
            assert np.array_equal(rows, expected(part))

    keys = np.arange(count)
    for part in keys.reshape(-1, 4096):
        table.put(part, expected(part))
    assert table.stats()["disk_rows"] * dim * 2 > 2**32
    check(keys, table.get(keys, insert=False))
    exported, values, _ = table.export_data()
    same(np.sort(exported), keys)
    check(exported, values)


# Capacity, eviction and tiers


def test_batch_of_eight_times_the_budget_trains_and_is_all_in_the_increment(roomy, tiny):
    keys = np.arange(8 * MIB // (4 * 128))
    tables = [sw.Table(128, optimizer=sw.Adagrad(0.1), context=c) for c in (roomy, tiny)]
    increments = []
    for table in tables:
        table.export_data()
        table.apply_gradients(keys, table.get(keys) - 1)
        changed, values, statuses = table.export_data(incremental=True)
        same(np.sort(changed), keys)
        assert set(statuses.tolist()) == {1}
        increments.append(values[changed.argsort()])
    same(*increments)
    first = sw.Table(128, context=roomy).get(keys)
    np.testing.assert_allclose(increments[1], first + 0.1, atol=1e-6)
    assert tiny.stats()["host_peak_bytes"] <= MIB


# Checkpoints and resharding


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_four_shards_resume_on_any_number_with_their_optimizer_state(roomy, tmp_path, count):
    saved = Shards.new(4, 4, optimizer=sw.Adam(0.1), context=roomy)
    for step in range(3):
        saved.train(*batch(step, 4))
    saved.save(tmp_path)
    loaded = Shards.load(count, tmp_path, roomy)
    assert loaded.contents() == saved.contents()
    for shards in (saved, loaded):
        shards.train(*batch(3, 4))
    assert loaded.contents() == saved.contents()


def test_checkpoint_loads_with_half_the_memory(tmp_path):
    table = filled(5000, 128, context=sw.Context(offload_cpu_size="4MB"))
    sw.save(tmp_path, {"t": table})
    loaded = sw.load(tmp_path, context=sw.Context(offload_cpu_size="2MB"))["t"]
    assert table.stats()["disk_rows"] == 0 < loaded.stats()["disk_rows"]
    same(loaded.get(range(5000), insert=False), rows_of(range(5000), 128))


@pytest.mark.parametrize("count", [2, 3])
def test_rows_need_not_divide_by_the_shards(roomy, count):
    one, many = (Shards.new(n, 4, optimizer=sw.Adagrad(0.1), context=roomy) for n in (1, count))
    for shards in (one, many):
        shards.train(np.arange(4091), rows_of(range(4091), 4))
        shards.train(*batch(0, 4, keys=4091))
    assert many.contents() == one.contents()
    assert len(one.contents()) == 4091


def test_save_during_training_holds_whole_rows_from_one_moment(tiny, tmp_path):
    def step(table):
        keys, gradients = batch(table.clock, 64, keys=1000 + 20 * min(table.clock, 100))
        table.get(keys)
        table.apply_gradients(keys, gradients)

    def train():
        while not stop.is_set():
            step(table)
            stepped.set()

    table = sw.Table(64, optimizer=sw.Adam(0.1), context=tiny)
    stop, stepped = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        trainer = pool.submit(train)
        try:
            for number in range(4):
                stepped.clear()
                assert stepped.wait(60)
                sw.save(tmp_path / str(number), {"t": table})
        finally:
            stop.set()
        trainer.result()

    # The junk's blocks go back to the pool from which the loaded tables take theirs.
    context = sw.Context(offload_cpu_size="16MB")
    with sw.Table(64, default_value=1e38, context=context) as junk:
        junk.get(range(40000))
    replay = sw.Table(64, optimizer=sw.Adam(0.1), context=context)
    loaded = [sw.load(tmp_path / str(number), context=context)["t"] for number in range(4)]
    end = table.clock + 1
    assert loaded[0].clock < loaded[-1].clock
    # Training on to one end brings out any row or moment that was not of the saved clock.
    for resumed in (replay, *loaded):
        while resumed.clock < end:
            step(resumed)
        assert resumed.digest() == replay.digest()


def test_training_resumed_in_a_new_process_equals_unbroken_training(roomy, tmp_path):
    code = """
        fresh = sys.argv[1] == "-"
        table = sw.Table(8, optimizer=sw.Adam(0.1)) if fresh else sw.load(sys.argv[1])["t"]
        while table.clock < 10:
            keys = np.random.default_rng(table.clock).integers(1000, size=500)
            table.apply_gradients(keys, table.get(keys) - 1)
            if table.clock == 5:
                sw.save(sys.argv[2], {"t": table, "bias": np.ones(3)})
        print(table.digest())
    """
    assert run(code, "-", tmp_path) == run(code, tmp_path)
    assert sw.load(tmp_path, context=roomy)["t"].clock == 5


def test_missing_table_file_is_an_error(roomy, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    sw.save(whole, {"t": filled(1000, 8, context=roomy), "bias": np.ones(3)})
    shutil.copytree(whole, broken)
    file = max(broken.iterdir(), key=os.path.getsize)
    file.unlink()
    with pytest.raises(sw.CorruptError, match=file.name):
        sw.load(broken, context=roomy)


def test_adam_checkpoint_serves_lookups_without_an_optimizer(roomy, tmp_path):
    trained = Shards.new(1, 8, optimizer=sw.Adam(0.1), context=roomy)
    trained.train(*batch(0, 8))
    sw.save(tmp_path, {"t": trained.tables[0]})
    served = sw.load(tmp_path, context=roomy, skip_optimizer=True)["t"]
    assert (served.optimizer, served.stats()["row_bytes"]) == (None, 32)
    same(served.get(range(1000), insert=False), trained.tables[0].get(range(1000), insert=False))


def test_checkpoint_of_ten_times_the_budget_loads_within_it(roomy, tmp_path):
    budget = 8 * MIB
    table = filled(10 * budget // 1024, 256, context=roomy)
    sw.save(tmp_path, {"t": table})
    code = """
        before = memory("VmRSS")
        context = sw.Context(offload_cpu_size=sys.argv[2])
        table = sw.load(sys.argv[1], context=context)["t"]
        print(table.digest(), context.stats()["host_peak_bytes"], memory("VmHWM") - before)
    """
    digest, charged, measured = map(int, run(code, tmp_path, budget).split())
    assert digest == table.digest()
    assert charged <= budget
    assert measured <= budget + 16 * MIB


# Budgets


def test_index_counts_against_the_budget_and_the_refusal_names_a_larger_one():
    printed = run("""
        before = memory("VmRSS")
        table = sw.Table(5, context=sw.Context(offload_cpu_size="64MB", offload_disk_size="1GB"))
        try:
            for start in range(0, 10**7, 16384):
                table.get(np.arange(start, start + 16384))
        except sw.BudgetError as error:
            print(len(table), memory("VmHWM") - before, error)
    """)
    keys, measured, message = printed.split(maxsplit=2)
    assert int(keys) > 2 * 10**6
    assert 48 * MIB < int(measured) <= (64 + 16) * MIB
    assert float(re.search(r"offload_cpu_size to at least ([\d.]+) MiB", message)[1]) > 64
