"""Saving and loading."""

import json
import os

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from tests.python.core.support import contents, files_in, filled, rows_of, same

import stepwell as sw
from stepwell._files import Saver
from stepwell._native import lib

PLAIN_TYPES = ["bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]
NARROW_TYPES = {
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
}
OTHER_TYPES = ["c16", "float8_e4m3fnuz", "float8_e5m2fnuz", "int4", "float4_e2m1fn"]


@pytest.fixture(params=["folder", "file.safetensors"])
def path(request, tmp_path):
    return tmp_path / "new" / request.param


def arrays_of(types, shape=(3, 5)):
    numbers = np.random.default_rng(0).uniform(0, 7, shape)
    return {name: np.array(numbers, getattr(ml_dtypes, name, name)) for name in types}


def described(arrays):
    return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}


def train(table, seed):
    random = np.random.default_rng(seed)
    for _ in range(3):
        keys = random.integers(300, size=200)
        table.apply_gradients(keys, table.get(keys) - random.random((200, *table.value_shape)))


def test_loaded_table_has_its_options_and_trains_on_bit_for_bit(roomy, tiny, path):
    options = {
        "value_shape": (2, 3),
        "key_dtype": "int32",
        "value_dtype": "bfloat16",
        "default_value": sw.Uniform(-1, 1),
        "missing_value": "zeros",
        "permit_filter_value": 2,
        "evict_filter_value": 2,
        "optimizer": sw.Adam(0.1, (0.5, 0.6)),
        "seed": 11,
    }
    table = sw.Table(**options, context=roomy)
    train(table, 0)
    sw.save(path, {"t": table})
    loaded = sw.load(path, context=tiny)["t"]
    assert {name: getattr(loaded, name) for name in options} == options
    assert (loaded.context, loaded.clock) == (tiny, 3)
    train(table, 1)
    train(loaded, 1)
    assert contents(loaded) == contents(table) != {}


@pytest.mark.parametrize("shape", [(3, 5), (), (0,), (2, 0, 3)])
def test_array_of_every_type_keeps_its_bits(roomy, path, shape):
    arrays = arrays_of([*PLAIN_TYPES, *NARROW_TYPES, *OTHER_TYPES], shape)
    sw.save(path, arrays, context=roomy)
    loaded = sw.load(path, context=roomy)
    assert described(loaded) == described(arrays)
    assert all(array.flags.writeable for array in loaded.values())


def test_anything_like_an_array_is_saved_as_one(roomy, path):
    grid = np.arange(-6, 6).reshape(3, 4)
    given = {
        "transposed": grid.T,
        "strided": grid[::-1, ::2],
        "big-endian": grid.astype(">f8"),
        "broadcast": np.broadcast_to(7, (2, 2)),
        "negative nibbles": grid.astype(ml_dtypes.int4),
        "list": [[1.5, 2]],
        "number": 3,
    }
    sw.save(path, given, context=roomy)
    loaded = sw.load(path, context=roomy)
    for name, value in given.items():
        same(loaded[name], value)


@pytest.mark.parametrize("text", ["", "naïve 🙂", "ends in zero\0"])
def test_text_loads_as_text(roomy, path, text):
    sw.save(path, {"note": text}, context=roomy)
    assert repr(sw.load(path, context=roomy)["note"]) == repr(text)


def test_name_is_any_text_and_the_order_is_kept(roomy, path):
    names = ["z", "", "../up", "/", 'a "b"\n\\', "用户", "__metadata__", "t.keys", "A", "a" * 999]
    objects = {"t": filled(2, 2, context=roomy), **{name: i for i, name in enumerate(names)}}
    sw.save(path, objects)
    loaded = sw.load(path, context=roomy)
    assert list(loaded) == list(objects)
    assert [loaded[name] for name in names] == list(range(len(names)))
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, {}),
        ({"epoch": 3, "é": ["\0", None, 2**70, float("inf")]},) * 2,
        ({"loss": np.float32(0.5), "seen": np.arange(2)}, {"loss": 0.5, "seen": [0, 1]}),
        ("3", "3"),
        (0, 0),
    ],
)
def test_metadata_comes_back_as_json_holds_it(roomy, path, given, expected):
    sw.save(path, {}, metadata=given, context=roomy)
    assert sw.load(path, context=roomy).metadata == expected


@pytest.mark.parametrize("text", ["{", "[" * 100_000], ids=["broken", "deep"])
def test_metadata_that_python_cannot_parse_comes_back_as_text(roomy, tmp_path, text):
    with Saver(roomy, tmp_path, lib.SW_FORMAT_FOLDER, False) as saver:
        saver.set_metadata(text)
        saver.write()
    assert sw.load(tmp_path, context=roomy).metadata == text


def test_names_pick_objects(roomy, path):
    sw.save(path, {"users": filled(2, 2, context=roomy), "bias": [1], "w": [2]})
    assert list(sw.load(path, context=roomy, names=iter(["w", "users"]))) == ["w", "users"]
    assert list(sw.load(path, context=roomy, names="bias")) == ["bias"]
    assert sw.load(path, context=roomy, names=[]) == {}
    with pytest.raises(ValueError, match="items"):
        sw.load(path, context=roomy, names=["w", "items"])


@pytest.mark.parametrize(
    ("objects", "metadata", "error", "message"),
    [
        ([np.ones(2)], None, TypeError, "map names"),
        ({1: np.ones(2)}, None, TypeError, "name must be a str"),
        ({"a\0b": np.ones(2)}, None, ValueError, "NUL"),
        ({"nested": {"w": np.ones(2)}}, None, TypeError, "nested"),
        ({"nothing": None}, None, TypeError, "nothing"),
        ({"words": ["a", "b"]}, None, TypeError, "words"),
        ({"six": np.ones(4, ml_dtypes.float6_e2m3fn)}, None, TypeError, "six"),
        ({"masked": np.ma.masked_array([1, 2], [0, 1])}, None, TypeError, "masked"),
        ({}, {"seen": {1}}, TypeError, "metadata holds a set"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_anything_is_written(
    roomy, tmp_path, objects, metadata, error, message
):
    with pytest.raises(error, match=message):
        sw.save(tmp_path / "c", objects, metadata=metadata, context=roomy)
    assert files_in(tmp_path) == {}


def test_increment_writes_only_changes_and_compacts_to_the_same_table(roomy, tmp_path):
    table, path = filled(5000, 64, context=roomy), tmp_path / "c"
    sw.save(path, {"t": table})
    full = files_in(path)
    table.put([1, -1], np.ones((2, 64)))
    table.erase([2])
    sw.save(path, {"t": table}, incremental=True)
    resumed = sw.load(path, context=roomy)["t"]
    assert resumed.digest() == table.digest()
    resumed.erase([3])
    sw.save(path, {"t": resumed}, incremental=True)
    assert sum(size for name, size in files_in(path).items() if name not in full) < 20000
    assert len(files_in(path)) == len(full) + 2
    sw.compact(path, context=roomy)
    assert len(files_in(path)) == len(full)
    sw.save(tmp_path / "other", {"t": resumed}, incremental=True)
    for saved in (path, tmp_path / "other"):
        assert sw.load(saved, context=roomy)["t"].digest() == resumed.digest()


@pytest.mark.parametrize("shards", [2, 3])
def test_shard_takes_the_keys_that_it_owns(roomy, path, shards):
    sw.save(path, {"t": filled(500, 2, context=roomy), "bias": 1})
    owners = sw.shard_keys(range(500), shards)
    for shard in range(shards):
        loaded = sw.load(path, context=roomy, shard=shard, shards=shards)
        assert sorted(contents(loaded["t"])) == np.flatnonzero(owners == shard).tolist()
        assert loaded["bias"] == 1
    with pytest.raises(ValueError, match="shard is"):
        sw.load(path, context=roomy, shard=shards, shards=shards)


def test_safetensors_reads_our_arrays(roomy, tmp_path):
    plain, narrow = arrays_of(PLAIN_TYPES), arrays_of(NARROW_TYPES)
    path = tmp_path / "a.SafeTensors"
    sw.save(path, plain, context=roomy)
    assert described(safetensors.numpy.load_file(path)) == described(plain)
    sw.save(path, narrow, context=roomy)
    read = dict(safetensors.deserialize(path.read_bytes()))
    assert {name: (t["dtype"], t["data"]) for name, t in read.items()} == {
        name: (NARROW_TYPES[name], array.tobytes()) for name, array in narrow.items()
    }


def test_safetensors_reads_our_tables(roomy, tmp_path):
    sw.save(tmp_path, {"t": filled(100, 4, context=roomy)})
    (file,) = tmp_path.glob("*.safetensors")
    columns = safetensors.numpy.load_file(file)
    same(np.sort(columns["keys"]), range(100))
    same(columns["values"], rows_of(columns["keys"], 4))


def test_we_read_the_files_of_safetensors(roomy, tmp_path):
    arrays, path = arrays_of([*PLAIN_TYPES, "bfloat16"]), tmp_path / "a.safetensors"
    safetensors.numpy.save_file(arrays, path)
    assert described(sw.load(path, context=roomy)) == described(arrays)


def test_conversion_keeps_tables_arrays_and_metadata(roomy, tmp_path):
    table = filled(100, 4, context=roomy)
    paths = [tmp_path / name for name in ("a", "b.safetensors", "c.ckpt", "d")]
    sw.save(paths[0], {"t": table, "bias": [1, 2]}, metadata={"epoch": 3})
    for step in range(3):
        sw.convert(paths[step], paths[step + 1], context=roomy)
    loaded = sw.load(paths[3], context=roomy)
    assert [path.is_dir() for path in paths] == [True, False, False, True]
    assert (contents(loaded["t"]), loaded.metadata) == (contents(table), {"epoch": 3})
    same(loaded["bias"], [1, 2])


def test_save_keeps_optimizer_state_under_a_name_that_ends_in_ckpt(roomy, tmp_path):
    path = tmp_path / "model.ckpt"
    sw.save(str(path), {"t": sw.Table(2, optimizer=sw.Adam(), context=roomy)})
    assert sw.load(bytes(path), context=roomy)["t"].optimizer == sw.Adam()


def test_missing_checkpoint_is_file_not_found(roomy, tmp_path):
    for path in (tmp_path, tmp_path / "absent", tmp_path / "absent.safetensors"):
        for call in (sw.load, sw.verify):
            with pytest.raises(FileNotFoundError, match=str(path)):
                call(path, context=roomy)


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_damage_names_the_file_and_spares_other_objects(roomy, tmp_path, damage):
    sw.save(tmp_path, {"t": filled(1000, 4, context=roomy), "bias": 1})
    sw.verify(tmp_path, context=roomy)
    file = max(tmp_path.iterdir(), key=os.path.getsize)
    file.write_bytes(damage(file.read_bytes()))
    for call in (sw.load, sw.verify):
        with pytest.raises(sw.CorruptError, match=file.name):
            call(tmp_path, context=roomy)
    assert sw.load(tmp_path, context=roomy, names=["bias"]) == {"bias": 1}


def test_later_format_version_is_unavailable(roomy, tmp_path):
    sw.save(tmp_path, {}, context=roomy)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 99}))
    with pytest.raises(sw.UnavailableError, match="99"):
        sw.load(tmp_path, context=roomy)


def test_restoring_fills_what_exists_and_a_missing_name_changes_nothing(roomy, tmp_path):
    saved = filled(50, 4, optimizer=sw.Adagrad(), context=roomy)
    saved.apply_gradients([1], np.ones((1, 4)))
    sw.save(tmp_path, {"t": saved, "w": np.arange(3.0)}, metadata={"epoch": 2})
    table = filled(99, 4, optimizer=sw.Adagrad(), context=roomy)
    tensor = sw.Tensor.empty(3, "float64", context=roomy)
    with pytest.raises(ValueError, match="absent"):
        sw.restore(tmp_path, {"t": table, "absent": tensor})
    with pytest.raises(TypeError, match=r"stepwell\.load"):
        sw.restore(tmp_path, {"t": table, "w": np.zeros(3)})
    assert len(table) == 99

    assert sw.restore(tmp_path, {"t": table, "w": tensor}) == {"epoch": 2}
    for each in saved, table:
        each.apply_gradients([1], np.ones((1, 4)))
    assert (table.digest(), tensor.read().tolist()) == (saved.digest(), [0, 1, 2])
    sw.restore(tmp_path, {"t": table}, shard=1, shards=2)
    assert len(table) == np.count_nonzero(sw.shard_keys(range(50), 2))
