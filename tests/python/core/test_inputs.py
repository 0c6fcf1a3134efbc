"""What callers may pass, what they may not, and what passing it costs."""

import array
import tracemalloc

import ml_dtypes
import numpy as np
import numpy.ma  # Else the first save imports it, while allocations are being measured.
import pytest
from tests.python.core.support import INT64_MAX, INT64_MIN, MIB, contents, filled, rows_of, same

import stepwell as sw


def unaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    assert not moved.flags.aligned
    return moved


FORMS = {
    "list": np.ndarray.tolist,
    "tuple": tuple,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "backwards": lambda a: a[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "memoryview": memoryview,
    **{name: lambda a, name=name: a.astype(name) for name in ("i1", "i2", "i4", "i8")},
    **{name: lambda a, name=name: a.astype(name) for name in ("u1", "u2", "u4", "u8", ">u8")},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_call_takes_any_form_of_array(roomy, form):
    keys, offsets = form(np.array([3, 100, 7])), form(np.array([0, 2]))
    rows, weights = form(np.float32([[1, 2], [3, 4], [5, 6]])), form(np.float32([1, 2, 4]))
    table = sw.Table(2, optimizer=sw.SGD(1), context=roomy)
    table.put(keys, rows)
    table.prefetch(keys)
    same(table.get(keys), [[1, 2], [3, 4], [5, 6]])
    same(table.pool(keys, offsets, weights=weights), [[7, 10], [20, 24]])
    table.apply_gradients(keys, rows)
    table.apply_pooled_gradients(keys, offsets, form(np.float32([[1, 2], [3, 4]])), "sum", weights)
    assert contents(table) == {3: [-1, -2], 100: [-2, -4], 7: [-12, -16]}
    table.import_data(keys, rows, form(np.array([1, 2, 0])))
    assert contents(table) == {3: [1, 2], 7: [5, 6]}
    same(table.contains(keys), [True, False, True])
    same(sw.shard_keys(keys, 1000), sw.shard_keys([3, 100, 7], 1000))
    table.erase(keys)
    assert len(table) == 0


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        (5, 5),
        (np.uint8(5), 5),
        (np.array(5), 5),
        (range(9, 0, -4), [9, 5, 1]),
        ({4}, [4]),
        ({4: "a", 2: "b"}.keys(), [4, 2]),
        (array.array("h", [4, 2]), [4, 2]),
        (np.array([4, 2], object), [4, 2]),
        (np.broadcast_to(3, (2, 2)), [[3, 3], [3, 3]]),
        ([np.arange(2), np.arange(2)], [[0, 1], [0, 1]]),
        ([INT64_MIN, INT64_MAX], [INT64_MIN, INT64_MAX]),
        ([np.uint64(INT64_MAX - 1), -1], [INT64_MAX - 1, -1]),
    ],
)
def test_keys_may_be_anything_that_holds_integers(roomy, given, keys):
    table = sw.Table(2, context=roomy)
    table.put(np.array(keys), rows_of(keys, 2))
    same(table.get(given, insert=False), rows_of(keys, 2))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.longdouble, bool])
def test_values_may_be_of_any_real_type(roomy, dtype):
    table, values = sw.Table(3, context=roomy), np.array([[0, 0.1, -7]]).astype(dtype)
    table.put([1], values)
    same(table[[1]], values.astype(np.float32))


@pytest.mark.parametrize("empty", [[], (), range(0), np.array([]), np.empty(0, np.uint64)])
def test_every_call_takes_no_keys(roomy, empty):
    table = sw.Table(3, optimizer=sw.SGD(), context=roomy)
    assert table.get(empty).shape == table.pool(empty, empty).shape == (0, 3)
    assert table.contains(empty).shape == sw.shard_keys(empty, 2).shape == (0,)
    table.put(empty, empty)
    table.apply_gradients(empty, np.empty((0, 3)))
    table.apply_pooled_gradients(empty, empty, empty, weights=empty)
    table.import_data(empty, empty, empty)
    table.prefetch(empty)
    table.erase(empty)
    assert (len(table), table.clock) == (0, 3)


KEY_CALLS = [
    sw.Table.get,
    sw.Table.erase,
    sw.Table.contains,
    sw.Table.prefetch,
    lambda t, keys: t.pool(keys, [0]),
    lambda t, keys: t.put(keys, [[1], [1]]),
    lambda t, keys: t.apply_gradients(keys, [[1], [1]]),
    lambda t, keys: t.apply_pooled_gradients(keys, [0], [[1]]),
    lambda t, keys: t.import_data(keys, [[1], [1]], replace=True),
]


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ([1.0, 2.0], TypeError, "integers, not float$"),
        ([1, 2.5], TypeError, "integers, not float$"),
        (np.float32([1, 2]), TypeError, "integers, not float32$"),
        (1.0, TypeError, "integers, not float"),
        ([True, False], TypeError, "integers, not bool"),
        ([1, None], TypeError, "integers, not NoneType$"),
        (slice(2), TypeError, "integers, not slice$"),
        (["a", "b"], TypeError, "hash_keys"),
        (np.array(["a", "b"], object), TypeError, "hash_keys"),
        (np.array([1, 2], "m8[s]"), TypeError, "integers, not timedelta"),
        ([1, 2**63], ValueError, "fit int64"),
        ([-1, 2**63], ValueError, "fit int64"),
        ([1, INT64_MIN - 1], ValueError, "fit int64"),
        (np.uint64([1, 2**63]), ValueError, "fit int64"),
        ([5, 2**31], ValueError, "2,?147,?483,?648"),
    ],
)
def test_bad_keys_are_refused_by_every_call_and_change_nothing(roomy, keys, error, message):
    table = filled(3, 1, key_dtype="int32", optimizer=sw.SGD(), context=roomy)
    before = contents(table), table.stats()
    for call in KEY_CALLS:
        with pytest.raises(error, match=message):
            call(table, keys)
    assert (contents(table), table.stats()) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.put([1, 2], np.ones((3, 2))), ValueError, r"\(2, 3\), not \(3, 2\)"),
        (lambda t: t.put([1, 2], np.ones(6)), ValueError, "shape"),
        (lambda t: t.put([1, 2], np.ones(3)), ValueError, "shape"),
        (lambda t: t.put([1], []), ValueError, "shape"),
        (lambda t: t.put([1], [["1", "2", "3"]]), TypeError, "real numbers"),
        (lambda t: t.put([1], np.ones((1, 3), complex)), TypeError, "real numbers"),
        (lambda t: t.apply_gradients([1], np.ones((1, 4))), ValueError, "gradients.*shape"),
        (lambda t: t.apply_pooled_gradients([1, 2], [0], np.ones((2, 3))), ValueError, "shape"),
        (lambda t: t.pool([[1, 2]], [0]), ValueError, "one axis"),
        (lambda t: t.pool([1, 2], [0.0]), TypeError, "offsets"),
        (lambda t: t.pool([1, 2], [1]), ValueError, "offsets"),
        (lambda t: t.pool([1, 2], [0, 3]), ValueError, "offsets"),
        (lambda t: t.pool([1, 2], [0, 2, 1]), ValueError, "offsets"),
        (lambda t: t.pool([1, 2], []), ValueError, "bag"),
        (lambda t: t.pool([1, 2], [0], "max"), ValueError, "'sum' or 'mean'"),
        (lambda t: t.pool([1, 2], [0], weights=[1]), ValueError, "weights"),
        (lambda t: t.import_data([1], np.ones((1, 3)), [3]), ValueError, "statuses"),
        (lambda t: t.import_data([1], np.ones((1, 3)), [2**32]), ValueError, "statuses"),
        (lambda t: t.import_data([1], np.ones((1, 3)), [1, 1]), ValueError, "statuses"),
        (lambda t: t.import_data([1, 2], np.ones((1, 3)), replace=True), ValueError, "shape"),
        (lambda t: t.export_slices(slice_size="lots"), ValueError, "slice_size"),
        (lambda t: t.export_slices(slice_size=-1), ValueError, "slice_size"),
        (lambda t: t.export_slices(slice_size=None), TypeError, "slice_size"),
        (lambda t: setattr(t, "lr", -1), ValueError, "lr"),
        (lambda t: setattr(t, "lr", float("nan")), ValueError, "lr"),
        (lambda t: setattr(t, "lr", "0.1"), TypeError, "number"),
        (lambda t: sw.hash_keys([1]), TypeError, "str or bytes"),
        (lambda t: sw.hash_keys(["a", None]), TypeError, "str or bytes"),
        (lambda t: sw.shard_keys([1], 0), ValueError, "shards"),
        (lambda t: sw.estimate(-1, 4), ValueError, "keys"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(roomy, call, error, message):
    table = filled(3, 3, optimizer=sw.SGD(), context=roomy)
    before = contents(table), table.stats(), table.lr
    with pytest.raises(error, match=message):
        call(table)
    assert (contents(table), table.stats(), table.lr) == before


def test_table_without_an_optimizer_takes_no_gradient_and_has_no_rate(roomy):
    table = filled(1, 1, context=roomy)
    for call in (lambda: table.apply_gradients([0], [[1]]), lambda: table.lr):
        with pytest.raises(ValueError, match="optimizer"):
            call()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("value_shape", 0, ValueError),
        ("value_shape", (2, -1), ValueError),
        ("value_shape", (1,) * 9, ValueError),
        ("value_shape", (2**26, 2**26, 2**26), ValueError),
        ("value_shape", 2.0, TypeError),
        ("value_shape", "2", TypeError),
        ("value_shape", True, TypeError),
        ("key_dtype", "uint64", ValueError),
        ("value_dtype", float, ValueError),
        ("default_value", "xavier", ValueError),
        ("default_value", [1, 2, 3], ValueError),
        ("default_value", None, TypeError),
        ("missing_value", "ones", ValueError),
        ("permit_filter_value", 0, ValueError),
        ("permit_filter_value", 1.5, TypeError),
        ("evict_filter_value", 0, ValueError),
        ("evict_filter_value", 2**30 + 1, ValueError),
        ("seed", 2**64, ValueError),
        ("seed", None, TypeError),
        ("optimizer", "adagrad", TypeError),
        ("optimizer", sw.Adagrad, TypeError),
        ("context", {}, TypeError),
        ("colour", 1, TypeError),
    ],
)
def test_bad_option_is_refused_by_name(roomy, name, value, error):
    with pytest.raises(error, match=name):
        sw.Table(**{"value_shape": 2, "context": roomy, name: value})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: sw.SGD(lr=-1), ValueError, "lr"),
        (lambda: sw.SGD(lr="0.1"), TypeError, "lr"),
        (lambda: sw.SGD(momentum=0.9), TypeError, "momentum"),
        (lambda: sw.Adam(weight_decay=0.1), TypeError, "penalty"),
        (lambda: sw.FTRL(learning_rate=0.1), TypeError, "called lr"),
        (lambda: sw.Adagrad(iter([]), lr=0.1), TypeError, "without parameters"),
        (lambda: sw.Adagrad(epsilon=0.1), TypeError, "did you mean eps"),
        (lambda: sw.Table(1000, 64), TypeError, "without num_embeddings"),
        (lambda: sw.Table(4, max_rows=9), TypeError, "no cap on its rows"),
        (lambda: sw.Table(4, threads=1), TypeError, r"context=stepwell\.Context"),
        (lambda: sw.estimate(1, 4, ttl=9), TypeError, "evict_filter_value is the age"),
        (lambda: sw.Adam(betas=(0.9, 1)), ValueError, "beta"),
        (lambda: sw.Adam(betas=0.9), ValueError, "betas"),
        (lambda: sw.FTRL(learning_rate_power=1), ValueError, "learning_rate_power"),
        (lambda: sw.Optimizer(0.1), TypeError, "Adagrad"),
        (lambda: sw.estimate(1, 2, default_value=sw.Normal(std=-1)), ValueError, "std"),
        (lambda: sw.estimate(1, 2, default_value=sw.Uniform(2, 1)), ValueError, "low"),
    ],
)
def test_bad_optimizer_distribution_or_keyword_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def peak_allocation(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_arrays_in_the_librarys_layout_are_not_copied(roomy, tmp_path):
    count = MIB // 4
    keys = FORMS["read-only"](np.arange(count))
    rows, weights = FORMS["read-only"](rows_of(keys, 4)), np.ones(count, np.float32)
    table = sw.Table(4, optimizer=sw.SGD(), context=roomy)
    # Each call, and the bytes for each key of its results or of its `applied` flags.
    for call, per_key in [
        (lambda: table.put(keys, rows), 1),
        (lambda: table.get(keys), 16),
        (lambda: table.pool(keys, keys, weights=weights), 16),
        (lambda: table.apply_gradients(keys, rows), 1),
        (lambda: table.apply_pooled_gradients(keys, keys, rows, weights=weights), 1),
        (lambda: table.contains(keys), 1),
        (lambda: table.prefetch(keys), 0),
        (table.export_data, 8 + 16 + 4),
        (lambda: table.import_data(keys, rows), 0),
        (lambda: sw.save(tmp_path, {"table": table, "rows": rows}), 0),
        (lambda: sw.load(tmp_path, context=roomy), 16),
        (lambda: table.erase(keys), 0),
    ]:
        assert per_key * count <= peak_allocation(call) < (per_key + 0.5) * count


def test_export_holds_one_slice_at_a_time(roomy):
    table = filled(8192, 256, context=roomy)
    sizes = map(len, table.export_slices(slice_size="1MB"))
    assert 0.9 * MIB < peak_allocation(lambda: list(sizes)) < 1.1 * MIB


def test_rows_can_go_into_the_callers_array():
    table, out = sw.Table(2, default_value=3), np.zeros((3, 2), np.float32)
    assert table.get([7], out=out[:1]).base is out
    table.pool([7, 8], [0], out=out[2:])
    assert out.tolist() == [[3, 3], [0, 0], [6, 6]]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"out": [[0, 0]] * 2}, TypeError, "float32 array.*not list"),
        ({"out": np.zeros((2, 2))}, TypeError, "not float64"),
        ({"out": np.zeros(4, np.float32)}, ValueError, r"shape \(2, 2\)"),
        ({"out": np.zeros((2, 2), np.float32).T}, ValueError, "contiguous"),
        ({"out": np.frombuffer(bytes(16), np.float32).reshape(2, 2)}, ValueError, "writable"),
        ({"stream": 0}, ValueError, "only for arrays on a device"),
    ],
)
def test_an_array_that_cannot_take_the_rows_is_refused(arguments, kind, message):
    table = sw.Table(2)
    with pytest.raises(kind, match=message):
        table.get([1, 2], **arguments)
    assert len(table) == 0
