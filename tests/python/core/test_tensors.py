"""Tensors against NumPy: their contents, views, lifetimes and checkpoints."""

import copy
import json
import pickle
import struct
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from tests.python.core.support import MIB, files_in, midway, run, same

import stepwell as sw

DTYPES = ["bool", "int8", "uint16", "int64", "float16", "float32", "float64", "complex128"]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]


@pytest.fixture
def small():
    with sw.Context(offload_cpu_size="4MB", offload_disk_size="1GB") as context:
        yield context


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_type_and_layout_comes_back_from_disk_and_from_a_checkpoint(small, tmp_path, dtype):
    whole = (noise((7, 5, 3)) * 8).astype(int).astype(dtype)
    arrays = {"all": whole, "T": whole.T, "back": whole[::-2], "one": whole[1, 1, 1, ...]}
    arrays["none"] = whole[:, :0]
    tensors = {name: sw.Tensor(array, context=small) for name, array in arrays.items()}
    for name, tensor in tensors.items():
        tensor.offload("disk")
        assert (tensor.shape, tensor.dtype) == (arrays[name].shape, arrays[name].dtype)
        same_bits(tensor.read(), arrays[name])
    sw.save(tmp_path, tensors)
    for name, tensor in sw.load(tmp_path, context=small).items():
        same_bits(tensor.read(), arrays[name])


@pytest.mark.parametrize(("dtype", "row"), [("int32", 3001), (ml_dtypes.int4, 7)])
def test_random_ranges_follow_an_array(small, dtype, row):
    rng, model = np.random.default_rng(1), np.zeros((1001, row), dtype)
    tensor = sw.Tensor.empty(model.shape, dtype, context=small)
    for _ in range(60):
        start = int(rng.integers(1002))
        stop = min(start + int(rng.integers(40)), 1001)
        fresh = rng.integers(-8, 8, (stop - start, row)).astype(dtype)
        same_bits(tensor.read(start=start, stop=stop), model[start:stop])
        if dtype == "int32" and rng.random() < 0.5:
            with tensor.acquire(write=True, start=start, stop=stop) as view:
                view[...] += fresh
            model[start:stop] += fresh
        else:
            tensor.write(fresh, start=start)
            model[start:stop] = fresh
        tensor.prefetch(start=int(rng.integers(1001)))
    same_bits(tensor.read(), model)
    assert small.stats()["host_peak_bytes"] <= 4 * MIB


def test_long_write_that_needs_converting_makes_no_second_copy(small):
    for array in (noise((2000, 3000)).astype(">f8").T, noise((2, 6_000_000))[:, ::2]):
        tensor = sw.Tensor.empty(array.shape, "bfloat16", context=small)
        tracemalloc.start()
        tensor.write(array)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * MIB
        same_bits(tensor.read(), array.astype(ml_dtypes.bfloat16, order="C"))


def test_moves_between_tiers_and_writes_a_clean_copy_once(roomy):
    tensor = sw.Tensor(noise(MIB), role="parameter", context=roomy)
    assert (tensor.tier, tensor.role, tensor.nbytes) == ("cpu", "parameter", 4 * MIB)
    for _ in range(3):
        tensor.offload("disk")
        assert (tensor.tier, tensor.stats()["host_bytes"]) == ("disk", 0)
        tensor.offload("cpu")
        with tensor.acquire() as view:
            same(view, noise(MIB))
    assert (tensor.stats()["bytes_written"], tensor.stats()["bytes_read"]) == (4 * MIB, 12 * MIB)
    assert repr(tensor) == "Tensor(shape=(1048576,), dtype=float32, tier='cpu')"


def test_step_lets_the_planner_foresee_a_repeated_order(small):
    tensors = [sw.Tensor(noise(2**16, seed), context=small) for seed in range(24)]
    for _ in range(3):
        for tensor in tensors:
            tensor.read()
        small.step()
    assert small.stats()["planned_uses"] >= 24


def test_mistakes_are_refused_and_change_nothing(small):
    tensor = sw.Tensor(np.arange(6).reshape(3, 2), context=small)
    for kind, words, call in [
        (ValueError, r"shape \(3, 2\)", lambda: tensor.write(np.zeros(6, int))),
        (ValueError, r"shape \(1, 2\)", lambda: tensor.write(np.zeros((2, 2), int), start=2)),
        (TypeError, "cannot take float64", lambda: tensor.write(np.ones((3, 2)))),
        (TypeError, "cannot take <U1", lambda: tensor.write([["1", "2"]], start=0)),
        (ValueError, "stop is 4", lambda: tensor.read(stop=4)),
        (ValueError, "stop is 1", lambda: tensor.read(start=2, stop=1)),
        (ValueError, "start is -1", lambda: tensor.prefetch(start=-1)),
        (ValueError, "'disk' or 'device'", lambda: tensor.offload("gpu")),
        (ValueError, "no axis", lambda: sw.Tensor(1.0, context=small).read(start=0)),
        (TypeError, "cannot hold object", lambda: sw.Tensor([None], context=small)),
        (TypeError, "cannot hold None", lambda: sw.Tensor.empty(3, None, context=small)),
        (ValueError, "role", lambda: sw.Tensor(1.0, role="weight", context=small)),
        (ValueError, "shape is -1", lambda: sw.Tensor.empty((2, -1), context=small)),
        (sw.BudgetError, "offload_disk_size", lambda: sw.Tensor.empty(2**29, context=small)),
        (TypeError, "use read", lambda: np.asarray(tensor)),
        (TypeError, "stepwell.save", lambda: pickle.dumps(tensor)),
        (TypeError, "stepwell.save", lambda: copy.deepcopy(tensor)),
    ]:
        with pytest.raises(kind, match=words):
            call()
    with tensor.acquire() as view:
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
        with pytest.raises(RuntimeError, match="acquired"):
            tensor.offload("disk")
    with pytest.raises(sw.BudgetError), sw.Tensor.empty(2 * MIB, context=small).acquire():
        pass
    same(tensor.read(), np.arange(6).reshape(3, 2))
    assert len({tensor, tensor, sw.Tensor(tensor.read(), context=small)}) == 2
    tensor.close()
    tensor.close()
    with pytest.raises(ValueError, match="closed"):
        tensor.read()


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [("int4", -8, 7), ("int8", -128, 127), ("uint8", 0, 255), ("uint32", 0, 2**32 - 1)],
)
def test_integers_that_do_not_fit_are_refused(small, dtype, least, most):
    tensor = sw.Tensor.empty(2, dtype, context=small)
    tensor.write([least, most])
    for value in (least - 1, most + 1):
        with pytest.raises(ValueError, match=f"{dtype} cannot hold {value}"):
            tensor.write([1, value])
    assert tensor.read().tolist() == [least, most]


def test_view_that_outlives_its_block_or_its_tensor_shows_no_other_bytes(small):
    tensor = sw.Tensor(np.ones(MIB // 2, np.uint8), context=small)
    with tensor.acquire(write=True) as view:
        part = view[1:]
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 3
    other = sw.Tensor(np.full(8 * MIB, 2, np.uint8), context=small)
    for _ in range(10):
        other.read()
        tensor.prefetch()
        assert part.max() <= 1
    assert tensor.read().min() == 1
    tensor.close()
    other.read()
    assert part.max() <= 1
    del view, part
    assert small.stats()["tensor_bytes"] == other.nbytes


def test_acquired_bytes_last_as_long_as_their_buffer(small):
    tensor = sw.Tensor(np.arange(100, dtype=np.uint8), context=small)
    kept = np.frombuffer(tensor._acquire_bytes(10, 5, 0), np.uint8)[1:]
    tensor.close()
    sw.Tensor(noise(2 * MIB), context=small)
    same(kept, [11, 12, 13, 14])
    del kept
    assert small.stats()["tensor_bytes"] == 0


def test_tensors_keep_the_default_context_and_outlive_their_own():
    code = """
        tensor = sw.Tensor([1, 2])
        try:
            sw.set_offload_context({"offload_cpu_size": "8MB"})
        except RuntimeError as error:
            print(error)
        tensor.context.close()
        print(tensor.read(), sw.Tensor([3]).context.stats()["tensor_bytes"] >= 16)
        tensor.close()
        sw.set_offload_context({"offload_cpu_size": "8MB"})
    """
    refusal, values = run(code).splitlines()
    assert "has tables or tensors" in refusal
    assert values == "[1 2] True"


def test_forked_child_is_refused_and_harms_nothing():
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        tensor = sw.Tensor(np.ones(2**21), context=sw.Context(offload_cpu_size="4MB"))
        with tensor.acquire(stop=10) as view:
            if (child := os.fork()) == 0:
                try:
                    tensor.read()
                except RuntimeError as error:
                    print("fork" in str(error), view.sum())
                tensor.close()
                sys.exit()
            print(os.waitpid(child, 0)[1], view.sum(), tensor.read().sum())
    """
    assert run(code).splitlines() == ["True 0.0", "0 10.0 2097152.0"]


# Checkpoints


@pytest.mark.parametrize("name", ["folder", "one.safetensors"])
def test_load_gives_the_same_names_and_kinds(small, tmp_path, name):
    array = noise((3000, 1000))
    objects = {
        "w": sw.Tensor(array, role="optimizer_state", context=small),
        "users": sw.Table(4, context=small),
        "bias": array[0],
    }
    sw.save(tmp_path / "first", objects)
    sw.convert(tmp_path / "first", tmp_path / name, context=small)
    loaded = sw.load(tmp_path / name, context=small)
    assert {k: type(v) for k, v in loaded.items()} == {k: type(v) for k, v in objects.items()}
    assert (loaded["w"].role, loaded["w"].context) == ("optimizer_state", small)
    same(loaded["w"].read(), array)
    assert small.stats()["host_peak_bytes"] <= 4 * MIB


def test_other_programs_find_a_plain_array(small, tmp_path):
    array = noise((300, 10))
    objects = {"w": sw.Tensor(array, context=small)}
    sw.save_mindspore(tmp_path / "m.ckpt", objects)
    same_bits(sw.load_mindspore(tmp_path / "m.ckpt", context=small)["w"], array)
    sw.save(tmp_path / "m.safetensors", objects)
    data = (tmp_path / "m.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    entry = json.loads(data[8 : 8 + length])["w"]
    assert (entry["dtype"], entry["shape"]) == ("F32", [300, 10])
    assert data[8 + length :] == array.tobytes()


def test_incremental_save_writes_only_the_tensors_that_changed(small, tmp_path):
    objects = {
        "frozen": sw.Tensor(noise(MIB), context=small),
        "lora": sw.Tensor.empty(9, context=small),
    }
    sw.save(tmp_path, objects)
    before = files_in(tmp_path)
    objects = sw.load(tmp_path, context=small)
    with objects["lora"].acquire(write=True) as view:
        view[:] = 5
    sw.save(tmp_path, objects, incremental=True)
    assert sum(size for name, size in files_in(tmp_path).items() if name not in before) < 8192
    loaded = sw.load(tmp_path, context=small)
    same(loaded["lora"].read(), [5] * 9)
    same(loaded["frozen"].read(), noise(MIB))


def test_ctrl_c_stops_a_load_and_leaves_no_tensor(small, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    sw.save(tmp_path, {name: sw.Tensor.empty(4 * MIB, context=small) for name in "ab"})
    with pytest.raises(KeyboardInterrupt), midway(small, "bytes_written", interrupt):
        sw.load(tmp_path, context=small)
    assert small.stats()["tensor_bytes"] == 0
