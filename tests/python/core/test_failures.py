"""A spent budget and a full disk."""

import contextlib
import errno
import pickle
import resource

import numpy as np
import pytest
from tests.python.core.support import MIB, files_in, fill_until_refused, filled, rows_of, same

import stepwell as sw


@contextlib.contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def cramped():
    return sw.Table(64, context=sw.Context(offload_cpu_size="1MB", offload_disk_size="2MB"))


def test_spent_budget_changes_nothing_and_names_the_remedy(cramped):
    count, error = fill_until_refused(cramped)
    assert type(error) is sw.BudgetError
    assert "offload_disk_size" in str(error)
    same(error.applied, np.zeros(500, bool))
    same(pickle.loads(pickle.dumps(error)).applied, error.applied)
    with pytest.raises(sw.BudgetError):
        cramped.get(range(count + 500))
    assert (len(cramped), cramped.clock) == (count, count // 500)


def test_table_with_both_budgets_spent_can_be_read_exported_saved_and_emptied(
    cramped, roomy, tmp_path
):
    count, _ = fill_until_refused(cramped)
    same(cramped.get(range(count), insert=False), rows_of(range(count), 64))
    keys, values, _ = cramped.export_data(reset=False)
    same(values, rows_of(keys, 64))
    sw.save(tmp_path, {"t": cramped})
    assert sw.load(tmp_path, context=roomy)["t"].digest() == cramped.digest()
    cramped.erase(keys)
    cramped.get(range(-500, 0))
    assert len(cramped) == 500


@pytest.mark.parametrize("call", ["put", "apply_gradients", "apply_pooled_gradients"])
def test_failed_write_tells_which_keys_were_applied(tiny, call):
    table = filled(6000, 128, optimizer=sw.SGD(1), context=tiny)
    keys = np.arange(6000)
    old = rows_of(keys, 128)

    def write(chosen):
        rows = old[chosen] - 1 if call == "put" else np.ones((len(chosen), 128))
        bags = [range(len(chosen))] if "pooled" in call else []
        getattr(table, call)(chosen, *bags, rows)

    with files_limited_to(MIB), pytest.raises(OSError) as failure:
        write(keys)
    applied = failure.value.applied
    assert failure.value.errno == errno.EFBIG
    assert 0 < applied.sum() < len(keys)
    same(table.get(keys), old - applied[:, None])
    write(keys[~applied])
    same(table.get(keys), old - 1)


def test_applied_has_the_shape_of_the_keys(cramped):
    with pytest.raises(sw.BudgetError) as failure:
        cramped.put(np.arange(20000).reshape(2, -1), np.zeros((2, 10000, 64)))
    same(failure.value.applied, np.zeros((2, 10000), bool))


def test_save_to_a_full_disk_leaves_the_last_checkpoint(roomy, tmp_path):
    sw.save(tmp_path, {"epoch": 1}, context=roomy)
    table, before = filled(8192, 128, context=roomy), files_in(tmp_path)
    with files_limited_to(MIB), pytest.raises(OSError, match=str(tmp_path)):
        sw.save(tmp_path, {"epoch": 2, "t": table})
    assert files_in(tmp_path) == before
    assert sw.load(tmp_path, context=roomy) == {"epoch": 1}


def test_load_past_the_budget_keeps_none_of_its_tables(roomy, cramped, tmp_path):
    tables = {"fits": filled(4000, 64, context=roomy), "not": filled(20000, 64, context=roomy)}
    sw.save(tmp_path, tables)
    with pytest.raises(sw.BudgetError) as failure:
        sw.load(tmp_path, context=cramped.context)
    assert "20,000 keys" in str(failure.value)
    assert cramped.context.stats()["disk_bytes"] == 0
