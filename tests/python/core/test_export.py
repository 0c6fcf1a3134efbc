"""Exports and imports."""

import numpy as np
import pytest
from tests.python.core.support import contents, filled, rows_of, same

import stepwell as sw


def statuses_of(export):
    keys, _, statuses = export
    assert len(set(keys.tolist())) == len(keys)
    return dict(zip(keys.tolist(), statuses.tolist(), strict=True))


def joined(slices):
    return [np.concatenate(column) for column in zip(*slices, strict=True)]


@pytest.fixture
def changed(roomy):
    """Since its export, key 0 is unchanged, 1 modified, 2 erased and 3 new."""
    table = filled(3, 2, context=roomy)
    table.export_data()
    table.put([1, 3], [[1, 1], [3, 3]])
    table.erase([2])
    return table


def test_full_export_gives_every_row_with_its_status(changed):
    assert statuses_of(changed.export_data()) == {0: 0, 1: 1, 3: 1}
    assert statuses_of(changed.export_data()) == {0: 0, 1: 0, 3: 0}
    assert contents(changed) == {0: [0, 1], 1: [1, 1], 3: [3, 3]}


def test_increment_gives_the_changes_with_zeros_for_an_erased_key(changed):
    keys, values, statuses = changed.export_data(incremental=True)
    order = keys.argsort()
    same(keys[order], [1, 2, 3])
    same(values[order], [[1, 1], [0, 0], [3, 3]])
    same(statuses[order], [1, 2, 1])


@pytest.mark.parametrize("key_dtype", ["int32", "int64"])
def test_empty_export_has_the_tables_types_and_shape(roomy, key_dtype):
    table = sw.Table((2, 3), key_dtype=key_dtype, value_dtype="float16", context=roomy)
    described = [(a.dtype, a.shape) for a in table.export_data()]
    assert described == [(key_dtype, (0,)), ("float32", (0, 2, 3)), ("int32", (0,))]
    assert list(table.export_slices()) == []


def test_looking_resets_nothing(changed):
    changed.export_data(reset=False)
    list(changed.export_slices(incremental=True, reset=False))
    assert changed.is_dirty
    assert statuses_of(changed.export_data(True)) == {1: 1, 2: 2, 3: 1}
    assert not changed.is_dirty


def test_erasure_alone_makes_a_table_dirty(changed):
    changed.export_data()
    changed.erase([99])
    assert not changed.is_dirty
    changed.erase([0])
    assert changed.is_dirty


@pytest.mark.parametrize(
    ("size", "lengths"),
    [("1KB", [10, 10, 5]), (1300, [13, 12]), (1299, [12, 12, 1]), (1, [1] * 25), ("1TB", [25])],
)
def test_slices_are_as_full_as_their_size_allows(roomy, size, lengths):
    table = filled(25, 22, context=roomy)  # 100 bytes for a key, its row and its status.
    slices = list(table.export_slices(slice_size=size))
    assert [len(keys) for keys, _, _ in slices] == lengths
    keys, values, _ = joined(slices)
    same(np.sort(keys), range(25))
    same(values, rows_of(keys, 22))
    assert not table.is_dirty


@pytest.mark.parametrize("taken", [0, 1, 3])
@pytest.mark.parametrize("ending", ["close", "drop"])
def test_abandoned_export_resets_nothing_even_after_its_last_slice(changed, taken, ending):
    slices = changed.export_slices(incremental=True, slice_size=1)
    for _ in range(taken):
        next(slices)
    if ending == "close":
        slices.close()
    else:
        del slices
    assert statuses_of(changed.export_data(True)) == {1: 1, 2: 2, 3: 1}


def test_export_whose_consumer_fails_can_be_repeated_in_the_handler(changed):
    def deliver():
        for _ in changed.export_slices(incremental=True):
            raise ConnectionError

    try:
        deliver()
    except ConnectionError:
        repeated = changed.export_data(True)
    assert statuses_of(repeated) == {1: 1, 2: 2, 3: 1}


def test_table_has_one_open_export(changed):
    slices = changed.export_slices(slice_size=1)
    next(slices)
    with pytest.raises(RuntimeError, match="open export"):
        changed.export_data()
    assert len(list(slices)) == 2


def test_replica_follows_a_table_that_changes_between_slices(tiny, roomy):
    table, replica = filled(4000, 128, context=tiny), sw.Table(128, context=roomy)
    random = np.random.default_rng(3)
    for incremental in (False, True, True):
        for piece in table.export_slices(incremental, slice_size="128KB"):
            replica.import_data(*piece)
            table.put(random.integers(5000, size=50), random.random((50, 128)))
            table.erase(random.integers(5000, size=50))
    assert replica.digest() != table.digest()
    replica.import_data(*table.export_data(incremental=True))
    assert (replica.digest(), replica.clock) == (table.digest(), 0)


def test_export_ends_early_when_its_rows_are_erased(changed):
    slices = changed.export_slices(slice_size=1)
    next(slices)
    changed.clear()
    assert list(slices) == []


@pytest.mark.parametrize("values", [[[7, 7], [9, 9], [8, 8]], [[7, 7], [8, 8]]])
def test_import_erases_keys_of_status_two_with_or_without_their_rows(changed, values):
    changed.import_data([0, 1, 5], values, [0, 2, 1])
    assert contents(changed) == {0: [7, 7], 3: [3, 3], 5: [8, 8]}
    changed.import_data([0, 5], [], [2, 2])
    assert contents(changed) == {3: [3, 3]}


def test_import_can_replace_everything(changed):
    changed.import_data([9], [[1, 2]], replace=True)
    assert contents(changed) == {9: [1, 2]}


def test_saves_and_exports_do_not_hide_changes_from_each_other(changed, roomy, tmp_path):
    sw.save(tmp_path, {"t": changed})
    changed.put([4], [[4, 4]])
    assert statuses_of(changed.export_data(True)) == {1: 1, 2: 2, 3: 1, 4: 1}
    sw.save(tmp_path, {"t": changed}, incremental=True)
    assert contents(sw.load(tmp_path, context=roomy)["t"]) == contents(changed)


def test_increment_needs_a_full_export_after_a_load_or_forgetting(changed, roomy, tmp_path):
    sw.save(tmp_path, {"t": changed})
    changed.forget_exports()
    for table in (sw.load(tmp_path, context=roomy)["t"], changed):
        table.export_data(reset=False)
        with pytest.raises(RuntimeError, match="full"):
            table.export_data(incremental=True)
        table.export_data()
        assert statuses_of(table.export_data(incremental=True)) == {}
