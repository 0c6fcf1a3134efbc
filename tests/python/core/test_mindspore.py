"""MindSpore's .ckpt files."""

import csv
import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tests.python.core.support import contents, filled, same

import stepwell as sw


@pytest.fixture
def real_files():
    data = os.environ.get("STEPWELL_TEST_DATA")
    if not data or not Path(data, "ckpt").is_dir():
        pytest.skip("STEPWELL_TEST_DATA has no ckpt folder of files that MindSpore wrote")
    return Path(data, "ckpt")


@pytest.mark.parametrize(
    "name", ["lenet_ascend_f32_i32", "lenet_f32_f64", "llama_tiny_f16_cut", "two_linears_f32"]
)
def test_real_file_loads_as_its_listing_says_and_survives_a_rewrite(
    tiny, real_files, tmp_path, name
):
    with open(real_files / f"{name}.tensors.tsv", newline="") as file:
        listing = list(csv.DictReader(file, delimiter="\t"))
    original = sw.load_mindspore(real_files / f"{name}.ckpt", context=tiny)
    sw.save_mindspore(tmp_path / "again.ckpt", original, context=tiny)
    for loaded in (original, sw.load(tmp_path / "again.ckpt", context=tiny)):
        assert list(loaded) == [row["name"] for row in listing]
        for row in listing:
            array, dims = loaded[row["name"]], json.loads(row["dims"])
            assert array.dtype == row["dtype"].lower()
            assert list(array.shape) == ([] if dims == [0] else dims)
            assert array.sum(dtype=np.float64) == pytest.approx(float(row["sum_f64"]), abs=1e-9)


def test_real_file_of_another_message_is_refused(tiny, real_files):
    with pytest.raises(sw.CorruptError, match="not_weights_strategy"):
        sw.load_mindspore(real_files / "not_weights_strategy.ckpt", context=tiny)


def field(number, payload):
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def test_file_put_together_from_the_schema_loads(tiny, tmp_path):
    tensor = bytes([8, 2, 8, 1]) + field(2, b"Int16") + field(3, np.int16([-3, 4]).tobytes())
    (tmp_path / "weights").write_bytes(field(1, field(1, b"w") + field(2, tensor)))
    loaded = sw.load_mindspore(tmp_path / "weights", context=tiny)["w"]
    assert (loaded.dtype, loaded.tolist()) == (np.int16, [[-3], [4]])


def test_tables_arrays_texts_and_metadata_come_back(tiny, tmp_path):
    table = filled(3000, 128, key_dtype="int32", optimizer=sw.Adagrad(), context=tiny)
    weights, path = np.ones((2, 3), ml_dtypes.bfloat16), tmp_path / "m.ckpt"
    sw.save_mindspore(path, {"t": table, "w": weights, "note": "naïve"}, metadata={"epoch": 3})
    loaded = sw.load_mindspore(path, context=tiny)
    assert (loaded["t"].digest(), loaded["t"].key_dtype) == (table.digest(), "int32")
    assert (loaded["t"].optimizer, loaded["note"], loaded.metadata) == (None, "naïve", {"epoch": 3})
    assert (loaded["w"].dtype, loaded["w"].tobytes()) == (weights.dtype, weights.tobytes())
    shard = sw.load_mindspore(path, context=tiny, names=["t"], shard=1, shards=2)["t"]
    same(sorted(contents(shard)), np.flatnonzero(sw.shard_keys(range(3000), 2)))


def test_type_that_mindspore_lacks_is_refused_by_name(tiny, tmp_path):
    with pytest.raises(ValueError, match="phases"):
        sw.save_mindspore(tmp_path / "m.ckpt", {"phases": np.ones(2, complex)}, context=tiny)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("merge", [False, True])
def test_a_restored_table_keeps_its_optimizer_and_if_merged_its_other_rows(tiny, tmp_path, merge):
    sw.save_mindspore(tmp_path / "m.ckpt", {"t": filled(2, 1, context=tiny)})
    table = sw.Table(1, optimizer=sw.SGD(lr=1), context=tiny)
    table.put([1, 9], [[5], [5]])
    sw.restore(tmp_path / "m.ckpt", {"t": table}, merge=merge)
    table.apply_gradients([1], [[6]])
    assert (table[[0, 1]].tolist(), 9 in table) == ([[0], [250]], merge)


def test_mindspores_order_of_arguments_is_refused():
    with pytest.raises(TypeError, match="the path first"):
        sw.save_mindspore({"w": 1}, "m.ckpt")


def test_mixing_up_the_two_kinds_of_checkpoint_names_the_right_call(tiny, tmp_path):
    weights, file, folder = {"w": np.ones(2)}, tmp_path / "file.ckpt", tmp_path / "folder.ckpt"
    sw.save_mindspore(file, weights, context=tiny)
    sw.save(folder, weights, context=tiny)
    with pytest.raises(ValueError, match="with save_mindspore"):
        sw.save(file, weights, context=tiny)
    with pytest.raises(ValueError, match="use load"):
        sw.load_mindspore(folder, context=tiny)
    with pytest.raises(ValueError, match="use save"):
        sw.save_mindspore(tmp_path / "w.safetensors", weights, context=tiny)


def test_mindspores_dict_of_settings_is_to_be_unpacked():
    with pytest.raises(TypeError, match=r"Context\(\*\*settings\)"):
        sw.Context({"offload_cpu_size": "1GB"})
