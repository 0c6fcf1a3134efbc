"""A table's calls and rules."""

import copy
import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest
import xxhash
from tests.python.core.model import Model
from tests.python.core.support import INT64_MAX, INT64_MIN, contents, filled, rows_of, same

import stepwell as sw

OPTIMIZERS = [
    sw.SGD(0.1, maximize=True),
    sw.Adagrad(0.1, 0.05, initial_accumulator_value=0.3, eps=0.02),
    sw.RowWiseAdagrad(0.2, initial_accumulator_value=0.1, eps=0.03),
    sw.Adam(0.05, (0.8, 0.9), 0.04),
    sw.FTRL(
        0.3,
        learning_rate_power=-0.4,
        initial_accumulator_value=0.2,
        l1_regularization_strength=0.05,
        l2_regularization_strength=0.06,
        l2_shrinkage_regularization_strength=0.07,
        beta=0.5,
    ),
]


def kind_of(optimizer):
    return type(optimizer).__name__


def random_call(random, dim):
    keys = random.integers(-150, 150, random.choice([0, 5, 60, 120])).tolist()
    offsets = [0, *sorted(random.integers(0, len(keys) + 1, 6).tolist())]
    mode, insert = random.choice(["sum", "mean"]), random.random() < 0.7
    weights = random.uniform(0.5, 2, len(keys)) if random.random() < 0.5 else None
    rows = random.standard_normal((max(len(keys), 7), dim), np.float32)
    calls = [
        ("get", keys, insert),
        ("pool", keys, offsets, mode, weights, insert),
        ("put", keys, rows[: len(keys)]),
        ("apply_gradients", keys, rows[: len(keys)]),
        ("apply_pooled_gradients", keys, offsets, rows[:7], mode, weights),
        ("erase", keys[:10]),
        ("contains", keys),
        ("prefetch", keys),
        ("evict",),
    ]
    return calls[random.integers(len(calls))]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=kind_of)
@pytest.mark.parametrize(
    "filters",
    [{}, {"permit_filter_value": 3, "evict_filter_value": 9, "missing_value": "zeros"}],
    ids=["plain", "filtered"],
)
def test_random_calls_follow_the_model_with_the_same_bits_at_any_budget(
    roomy, tiny, optimizer, filters
):
    dim, random = 1500, np.random.default_rng(7)
    options = {"default_value": random.random(dim, np.float32), "optimizer": optimizer, **filters}
    model, large = Model(**options), sw.Table(dim, context=roomy, **options)
    small = sw.Table(dim, context=tiny, **options)
    for _ in range(100):
        name, *arguments = random_call(random, dim)
        expected, result, spilled = (getattr(t, name)(*arguments) for t in (model, large, small))
        same(spilled, result)
        if expected is not None:
            np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)
        stats = large.stats()
        assert (len(large), large.clock) == (len(model.rows), model.clock)
        assert (stats["pending_keys"], stats["skipped"]) == (len(model.counts), model.skipped)
    keys, values, _ = large.export_data()
    assert sorted(keys) == sorted(model.rows)
    np.testing.assert_allclose(values, model.get(keys.tolist(), False), rtol=1e-3, atol=1e-3)
    assert small.digest() == large.digest()
    assert small.stats()["misses"] > 0 == large.stats()["misses"]


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (1, 2, 1, 2)])
def test_results_have_the_keys_shape_and_then_the_rows(roomy, shape):
    table = sw.Table(shape, optimizer=sw.SGD(1), context=roomy)
    keys = np.arange(6).reshape(2, 3)
    values = np.random.default_rng(0).integers(9, size=keys.shape + shape)
    table[keys] = values
    table.apply_gradients(keys, np.ones_like(values))
    assert table[keys].dtype == np.float32
    same(table[keys], values - 1)
    same(table[4], values[1, 1] - 1)
    same(table.pool([0, 1, 2, 3, 4, 5], [0, 3]), (values - 1).sum(axis=1))
    same(table.contains([[5], [6]]), [[True], [False]])
    assert table.export_data()[1].shape == (6, *shape)


def test_lookup_inserts_unless_told_not_to(roomy):
    table = sw.Table(2, context=roomy)
    table.get([1], insert=False)
    table.pool([2], [0], insert=False)
    assert (len(table), table.is_dirty) == (0, False)
    table.get([1])
    table.pool([2], [0])
    table[3]
    assert [key in table for key in range(5)] == [False, True, True, True, False]


def test_key_is_admitted_for_all_its_occurrences_in_the_call_that_completes_its_count(roomy):
    table = sw.Table(
        (), default_value="ones", missing_value="zeros", permit_filter_value=3, context=roomy
    )
    same(table.get([1, 2, 2]), [0, 0, 0])
    table.erase([2])
    same(table.get([1, 2, 1, 2]), [1, 0, 1, 0])


def test_rows_expire_when_the_clock_reaches_a_multiple_and_on_request(roomy):
    table = sw.Table(1, evict_filter_value=3, context=roomy)
    table.get([0])
    sizes = []
    for key in range(1, 9):
        table.put([key], [[0]])
        sizes.append(len(table))
    assert sizes == [2, 3, 4, 5, 6, 4, 5, 6]
    assert table.evict() == 2
    assert sorted(contents(table)) == [5, 6, 7, 8]


def test_clear_forgets_rows_and_counts_but_not_the_clock(roomy):
    table = filled(10, 2, permit_filter_value=2, context=roomy)
    table.get([99])
    table.clear()
    table.get([99])
    assert (len(table), table.clock) == (0, 1)


def test_new_rate_holds_from_the_next_update(roomy):
    table = sw.Table((), default_value=0, optimizer=sw.SGD(lr=1), context=roomy)
    table.get(1)
    table.apply_gradients(1, 1)
    table.lr = np.float32(0.25)
    table.apply_gradients(1, 1)
    assert (table[1], table.lr, table.optimizer) == (-1.25, 0.25, sw.SGD(0.25))


@pytest.mark.parametrize(
    ("default", "mean", "deviation"),
    [
        ("normal", 0, 0.01),
        (sw.Normal(3, 2), 3, 2),
        (sw.Uniform(-1, 5), 2, 6 / 12**0.5),
        ("zeros", 0, 0),
        ("ones", 1, 0),
        (-2.5, -2.5, 0),
        ([1, 3] * 8, 2, 1),
    ],
)
def test_first_values_follow_the_default_value(roomy, default, mean, deviation):
    rows = sw.Table(16, default_value=default, context=roomy).get(range(4096))
    assert abs(rows.mean() - mean) <= deviation / 50
    assert rows.std() == pytest.approx(deviation, rel=0.02)


def test_default_row_is_copied(roomy):
    row = np.float32([1, 2])
    table = sw.Table(2, default_value=row, context=roomy)
    row[:] = table.default_value[:] = 0
    same(table[0], [1, 2])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_storage_rounds_puts_to_nearest_and_updates_without_bias(roomy, dtype):
    table = sw.Table(1000, value_dtype=dtype, optimizer=sw.SGD(1), context=roomy)
    row = np.random.default_rng(0).standard_normal(1000, np.float32)
    table.put([1, 2], [row, np.ones(1000)])
    same(table[1], row.astype(dtype).astype(np.float32))
    for _ in range(100):
        table.apply_gradients(2, np.full(1000, -1e-4))
    assert table[2].mean() == pytest.approx(1.01, abs=0.001)


@pytest.mark.parametrize("default", [sw.Normal(1, 2), sw.Uniform(2, 3), 0.1, [[1, 2], [3, 4]]])
@pytest.mark.parametrize("optimizer", [None, *OPTIMIZERS], ids=kind_of)
def test_options_read_back_as_given(roomy, default, optimizer):
    options = {
        "value_shape": (2, 2),
        "key_dtype": "int32",
        "value_dtype": "bfloat16",
        "default_value": default,
        "missing_value": "zeros",
        "permit_filter_value": 4,
        "evict_filter_value": 5,
        "optimizer": optimizer,
        "seed": 2**64 - 2,
        "context": roomy,
    }
    table = sw.Table(**options)
    for name, value in options.items():
        same(getattr(table, name), value)


def test_defaults_are_the_documented_ones(roomy):
    table = sw.Table(4, context=roomy)
    assert (table.key_dtype, table.value_dtype) == ("int64", "float32")
    assert (table.default_value, table.missing_value) == (sw.Normal(0, 0.01), "default")
    assert (table.permit_filter_value, table.evict_filter_value) == (1, None)
    assert (table.optimizer, table.seed) == (None, 0)
    assert sw.SGD() == sw.SGD(0.001, maximize=False)
    assert sw.Adagrad() == sw.Adagrad(0.01, 0, initial_accumulator_value=0, eps=1e-10)
    assert sw.RowWiseAdagrad() == sw.RowWiseAdagrad(0.01, initial_accumulator_value=0, eps=1e-8)
    assert sw.Adam() == sw.Adam(0.001, (0.9, 0.999), 1e-8)
    assert dataclasses.astuple(sw.FTRL()) == (0.001, False, -0.5, 0.1, 0, 0, 0, 0)


def test_options_take_other_spellings(roomy):
    table = sw.Table(
        np.array([2, 3]),
        key_dtype=np.dtype("int32"),
        evict_filter_value=INT64_MAX,
        permit_filter_value=np.int8(2),
        seed=-1,
        context=roomy,
    )
    assert (table.value_shape, table.key_dtype) == ((2, 3), "int32")
    assert (table.evict_filter_value, table.permit_filter_value, table.seed) == (None, 2, 2**64 - 1)


def test_optimizer_is_a_plain_value_whatever_it_was_made_of():
    optimizer = sw.Adam(np.array(0.5), betas=[np.float32(0.5), 0.75])
    assert {optimizer} == {sw.Adam(0.5, (0.5, 0.75))} == {pickle.loads(pickle.dumps(optimizer))}


def test_digest_is_the_sum_of_the_rows_hashes(tiny):
    table = filled(3000, 128, context=tiny)
    hashes = (xxhash.xxh3_64_intdigest(rows_of(key, 128), key) for key in range(3000))
    assert table.digest() == sum(hashes) % 2**64


def test_prefetch_brings_rows_from_disk_and_inserts_nothing():
    table = filled(30000, 128, context=sw.Context(offload_cpu_size="8MB"))
    keys = np.arange(-50, 30000, 150)
    table.prefetch(keys)
    same(table.get(keys, insert=False)[1:], rows_of(keys[1:], 128))
    assert table.stats()["prefetched"] > 0
    assert len(table) == 30000


def test_tables_compare_and_hash_by_identity(roomy):
    first, second = sw.Table(2, context=roomy), sw.Table(2, context=roomy)
    assert first != second
    assert len({first, second, first}) == 2


@pytest.mark.parametrize(
    "misuse", [iter, reversed, list, copy.copy, copy.deepcopy, pickle.dumps, lambda t: [1] in t]
)
def test_table_is_not_iterated_or_copied_by_accident(roomy, misuse):
    table = sw.Table(2, context=roomy)
    table.get([7, 8])
    with pytest.raises(TypeError, match=r"use (export_slices|stepwell.save|contains)"):
        misuse(table)
    assert len(table) == 2


def test_repr_shows_the_options_and_the_size(roomy):
    table = filled(12, 3, optimizer=sw.Adagrad(), context=roomy)
    assert all(part in repr(table) for part in ("Table(", "[3]", "adagrad", "rows=12"))
    table.close()
    assert "closed" in repr(table)


def test_estimated_budgets_hold_the_table():
    options = {"optimizer": sw.Adagrad(), "evict_filter_value": 1000}
    needs = sw.estimate(20000, 64, **options)
    assert 20000 * 512 < needs["total_bytes"] < 20000 * 600
    assert needs["least_host_bytes"] < needs["total_bytes"] / 4
    least = sw.Context(
        offload_cpu_size=needs["least_host_bytes"], offload_disk_size=needs["least_disk_bytes"]
    )
    whole = sw.Context(offload_cpu_size=needs["memory_only_bytes"], offload_disk_size=0)
    assert [len(filled(20000, 64, context=c, **options)) for c in (least, whole)] == [20000] * 2


def signed_hash(data):
    return int.from_bytes(xxhash.xxh3_64_digest(data), "big", signed=True)


def test_string_keys_are_xxh3_of_the_utf8():
    texts = ["", "a", "a\0", "naïve", "用户", "🙂" * 100, "x" * 5000]
    expected = [signed_hash(text.encode()) for text in texts]
    for given in (texts, iter(texts), [t.encode() for t in texts], np.array(texts, object)):
        same(sw.hash_keys(given), expected)
    same(sw.hash_keys("naïve"), expected[3])
    same(sw.hash_keys(np.array([["a"], ["用户"]])), [[expected[1]], [expected[4]]])
    same(sw.hash_keys([]), np.empty(0))
    assert sw.hash_keys([]).dtype == sw.hash_keys("a").dtype == np.int64


def test_data_frame_is_hashed_by_its_cells_not_its_column_names():
    class Frame:
        def __iter__(self):
            return iter(["user", "item"])

        def __array__(self, dtype=None, copy=None):
            return np.array([["a", "b"]], dtype)

    same(sw.hash_keys(Frame()), [[signed_hash(b"a"), signed_hash(b"b")]])


@pytest.mark.parametrize("shards", [1, 3, 65536])
def test_shard_is_the_scaled_hash_of_the_key(shards):
    keys = np.array([[0, -1, 5], [INT64_MIN, INT64_MAX, 2**40]])
    expected = [xxhash.xxh3_64_intdigest(key.tobytes()) * shards >> 64 for key in keys.flat]
    same(sw.shard_keys(keys, shards), np.reshape(expected, keys.shape))


def test_an_estimate_takes_the_very_options_of_a_table():
    options = {"optimizer": sw.Adam(), "value_dtype": "float16"}
    with sw.Context(offload_cpu_size="2MB") as context:
        assert sw.estimate(9, 4, context=context, **options) == sw.estimate(9, 4, **options)
