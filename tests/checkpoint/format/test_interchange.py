"""Stepwell beside the safetensors package, and beside docs/format.md."""

import itertools
import json
import random
import shutil
import tempfile
import unittest
from pathlib import Path

import library
import numpy as np
import reader
import safetensors
import safetensors.numpy
from mirror import Mirror, expected
from reader import Array, Checkpoint, Count, Row
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

FIXTURE = Path(__file__).parent / "version1"
ODD_NAMES = ["", " ", "../a/b", 'a "b"\\\n\t\x01', "表 🙂", "stepwell.xxh3", "x" * 5000]

OPTIMIZERS = [
    None,
    {"kind": "sgd", "maximize": True, "lr": 0.1},
    {
        "kind": "adagrad",
        "maximize": False,
        "lr": 0.2,
        "eps": 1e-7,
        "initial_accumulator_value": 0.3,
        "lr_decay": 0.01,
    },
    {
        "kind": "rowwise_adagrad",
        "maximize": False,
        "lr": 0.3,
        "eps": 1e-6,
        "initial_accumulator_value": 0.7,
    },
    {
        "kind": "adam",
        "maximize": True,
        "lr": 0.4,
        "eps": 1e-5,
        "beta1": 0.8,
        "beta2": 0.95,
    },
    {
        "kind": "ftrl",
        "maximize": False,
        "lr": 0.6,
        "initial_accumulator_value": 0.2,
        "learning_rate_power": -0.5,
        "l1_regularization_strength": 0.01,
        "l2_regularization_strength": 0.02,
        "l2_shrinkage_regularization_strength": 0.03,
        "beta": 0.04,
    },
]


def make_settings(**changes):
    return {
        "key_dtype": "int64",
        "default_value": {"kind": "normal", "mean": 0.1, "std": 0.7},
        "missing_value": "default",
        "permit_filter_value": 3,
        "evict_filter_value": 9,
        "seed": str(2**64 - 3),
        "optimizer": None,
    } | changes


def make_arrays(dtypes, shapes, names=()):
    rng = random.Random(1)
    forms = {f"{d} {s}": (d, s) for d, s in itertools.product(dtypes, shapes)}
    forms |= {name: ("int16", [3]) for name in names}
    return {
        name: Array(*form, rng.randbytes(reader.array_bytes(*form))) for name, form in forms.items()
    }


def train(shards, rng, size):
    """One round of random calls. Each shard ticks a different number of times."""
    bits = int(shards[0].settings["key_dtype"][3:])
    keys = [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, *range(-99, 99)]

    def own(number, some):
        return [key for key in some if reader.owner(key, len(shards)) == number]

    def eighths(count):
        numbers = [rng.randint(-16, 16) / 8 for _ in range(count * shards[0].dim)]
        return np.array(numbers, np.float32).reshape(count, shards[0].dim)

    for number, shard in enumerate(shards):
        erased = own(number, rng.sample(keys, 4))
        shard.erase(erased)
        shard.look_up(own(number, rng.choices(keys, k=2 * size)) + erased[:2])
        put = own(number, rng.sample(keys, size // 4))
        shard.put(put, eighths(len(put)))
        for _ in range(1 + number if shard.optimizer else 0):
            updated = own(number, rng.sample(keys, size // (1 + number)))
            shard.update(updated, eighths(len(updated)))


def serialize(arrays, metadata):
    """A file's bytes as the safetensors package writes them."""
    specs = {}
    for name, (dtype, shape, data) in arrays.items():
        pairs = dtype == "float4_e2m1fn"
        specs[name] = safetensors.TensorSpec(
            dtype=f"{dtype}_x2" if pairs else dtype,
            shape=[*shape[:-1], shape[-1] // 2] if pairs else shape,
            data_ptr=np.frombuffer(data, np.uint8).ctypes.data,
            data_len=len(data),
        )
    return safetensors.serialize(specs, metadata)


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.addCleanup(shutil.rmtree, self.folder)

    def assert_holds(self, path, objects, metadata=None):
        got = reader.read(path)
        self.assertEqual(list(got.objects), list(objects))
        for name, wanted in objects.items():
            self.assertEqual(got.objects[name], wanted, name)
        self.assertEqual(got.metadata, metadata)


class WrittenByStepwell(InFolder):
    def mirror(self, dtype, shape, settings):
        table = Mirror(dtype, shape, settings)
        self.addCleanup(table.close)
        return table

    def every_table(self, shards):
        defaults = itertools.cycle(
            [
                {"kind": "normal", "mean": 0.1, "std": 0.7},
                {"kind": "uniform", "low": -0.3, "high": 1e-3},
                {"kind": "constant", "value": 1 / 3},
                {"kind": "row", "values": [0.5, -2.0, 0.0, 7.0, 0.25, 1.0]},
            ]
        )
        tables = {}
        kinds = itertools.product(OPTIMIZERS, ["float32", "float16", "bfloat16"])
        for i, (optimizer, dtype) in enumerate(kinds):
            settings = make_settings(
                key_dtype=["int64", "int32"][i % 2],
                default_value=next(defaults),
                missing_value=["default", "zeros"][i // 2 % 2],
                permit_filter_value=[3, 2, 1, 4, 3][i % 5],
                evict_filter_value=[0, 9, 14, 11][i // 2 % 4],
                optimizer=optimizer,
            )
            shape = [[], [5], [1, 3, 1], [2, 3]][i % 4]
            tables[f"t{i}"] = [self.mirror(dtype, shape, settings) for _ in range(shards)]
        return tables

    def check_increments(self, shards):
        tables = self.every_table(shards)
        rng = random.Random(shards)
        path = self.folder / "saved"
        for size in (200, 12, 12, 0, 12):
            for table in tables.values():
                train(table, rng, size)
            library.save(path, tables, incremental=True)
            wanted = {name: expected(table) for name, table in tables.items()}
            self.assert_holds(path, wanted)
        entries = json.loads((path / "manifest.json").read_bytes())["objects"]
        self.assertEqual(max(len(e["shards"][0]["saves"]) for e in entries), 5)

        library.convert(path, self.folder / "whole.safetensors")
        self.assert_holds(self.folder / "whole.safetensors", wanted)

    def test_increments_add_up_to_the_table(self):
        self.check_increments(shards=1)

    def test_shards_with_their_own_clocks_add_up_to_the_table(self):
        self.check_increments(shards=3)

    def test_single_file_holds_tables_beside_arrays_named_like_their_columns(self):
        tables = self.every_table(shards=1)
        for table in tables.values():
            train(table, random.Random(2), 200)
        before = make_arrays([], [], ["t0.keys", "t0~1.values"])
        after = make_arrays([], [], ["t1.keys", "t1.keys~1"])
        path = self.folder / "saved.safetensors"
        library.save(path, before | tables | after)
        wanted = {name: expected(table) for name, table in tables.items()}
        self.assert_holds(path, before | wanted | after)

    def test_arrays_of_every_type_shape_and_name_are_read_back(self):
        self.assertCountEqual(library.DTYPES, reader.DTYPES)
        shapes = [[], [3], [2, 4], [2, 0, 3], [1] * 64]
        arrays = make_arrays(library.DTYPES, shapes, [*ODD_NAMES, "__metadata__"])
        for name in ("saved", "saved.safetensors"):
            library.save(self.folder / name, arrays, 'not JSON: "é"\r\n')
            self.assert_holds(self.folder / name, arrays, 'not JSON: "é"\r\n')

    def test_checkpoint_of_nothing_is_read_back(self):
        for name in ("saved", "saved.safetensors"):
            library.save(self.folder / name, {})
            self.assert_holds(self.folder / name, {})

    def test_package_alone_finds_arrays_rows_and_plain_metadata(self):
        table = self.mirror("float16", [2], make_settings())
        table.put([7], np.array([[1.5, -2]], np.float32))
        bias = np.arange(6.0).reshape(2, 3)
        path = self.folder / "saved.safetensors"
        objects = {"users": [table], "bias": Array("float64", [2, 3], bias.tobytes())}
        library.save(path, objects, '{"format": "pt"}')
        with safetensors.safe_open(path, "numpy") as file:
            self.assertEqual(file.metadata()["format"], "pt")
            self.assertEqual(file.get_tensor("bias").tolist(), bias.tolist())
            self.assertEqual(file.get_tensor("users.keys").tolist(), [7])
            self.assertEqual(file.get_tensor("users.values").tolist(), [[1.5, -2]])


class WrittenByThePackage(InFolder):
    def test_tensors_of_every_type_shape_and_name_load_as_arrays(self):
        # The package writes no 6-bit types, and 4-bit elements only in pairs.
        whole = [d for d, (code, bits) in reader.DTYPES.items() if code and bits >= 8]
        arrays = make_arrays(whole, [[], [3], [2, 4], [0], [2, 0, 3]], ODD_NAMES)
        arrays |= make_arrays(["float4_e2m1fn"], [[2], [3, 4], [0, 2]])
        metadata = {name: f"{name}\0." for name in ODD_NAMES if name != "stepwell.xxh3"}
        path = self.folder / "theirs.safetensors"
        path.write_bytes(serialize(arrays, metadata))
        got, text = library.load_arrays(path)
        self.assertEqual(got, arrays)
        self.assertEqual(json.loads(text), metadata)

        library.convert(path, self.folder / "ours")
        self.assertEqual(reader.read(self.folder / "ours"), Checkpoint(arrays, text))

    def test_files_with_no_metadata_or_no_tensors_load(self):
        path = self.folder / "theirs.safetensors"
        weights = np.arange(300_000, dtype=np.float32).reshape(1000, 300)
        safetensors.numpy.save_file({"w": weights}, path)
        wanted = {"w": Array("float32", [1000, 300], weights.tobytes())}
        self.assertEqual(library.load_arrays(path), (wanted, None))
        safetensors.numpy.save_file({}, path)
        self.assertEqual(library.load_arrays(path), ({}, None))


def column(dtype, numbers):
    array = np.array(numbers, dtype)
    return Array(dtype, list(array.shape), array.tobytes())


class WrittenFromTheDocs(InFolder):
    """Uses freedoms that the format gives a writer, and Stepwell's own does not take."""

    def write_data(self, number, tensors):
        draft = serialize(tensors, None)
        header = json.loads(draft[8 : 8 + int.from_bytes(draft[:8], "little")])
        order = sorted(tensors, key=lambda name: header[name]["data_offsets"])
        blank = '"stepwell.header_xxh3":"' + "0" * 16
        metadata = {
            "unknown": "0" * 40,
            "stepwell.xxh3": "".join(xxh3_64_hexdigest(tensors[n].data) for n in order),
            "stepwell.header_xxh3": "0" * 16,
        }
        data = serialize(tensors, metadata)
        digits = xxh3_64_hexdigest(data[: 8 + int.from_bytes(data[:8], "little")])
        name = f"stepwell-0123456789abcdef-{number}.safetensors"
        data = data.replace(blank.encode(), (blank[:-16] + digits).encode())
        (self.folder / name).write_bytes(data)
        return {"file": name, "bytes": len(data), "header_xxh3": digits, "unknown": 1}

    def write_manifest(self, objects, version=1):
        manifest = {"format": "stepwell-checkpoint", "version": version, "unknown": []}
        manifest |= {"objects": objects, "metadata": None, "xxh3": ""}
        body = json.dumps(manifest).removesuffix('"}').encode()
        text = body + xxh3_64_hexdigest(body).encode() + reader.ENDING
        (self.folder / "manifest.json").write_bytes(text)

    def test_shared_files_pieces_and_unknown_members_load(self):
        file = self.write_data(
            7,
            {
                "keys": column("int64", [1, 2]),
                "values": column("float32", [10, 20]),
                "ages": column("uint32", [0, 1]),
                "more/keys": column("int64", [3]),
                "more/values": column("float32", [30]),
                "more/ages": column("uint32", [2]),
                "later/counted_keys": column("int64", [1, 2, 99]),
                "later/counts": column("uint32", [0, 2, 0]),
                "later/counted_ages": column("uint32", [0, 1, 0]),
                "start": column("uint8", [1, 0, 2]),
                "unknown": column("float64", 1),
            },
        )
        rest = self.write_data(8, {"rest": column("int8", [[0], [3], [0]])})
        full = [
            file | {"rows": 2, "counted_keys": 0},
            file | {"rows": 1, "counted_keys": 0, "prefix": "more/"},
        ]
        later = [file | {"rows": 0, "counted_keys": 3, "prefix": "later/"}]
        saves = [
            {"clock": 2, "rows": 3, "pending_keys": 0, "files": full, "unknown": 1},
            {"clock": 5, "rows": 1, "pending_keys": 1, "files": later},
        ]
        shard = {"id": "0" * 16, "clock": 6, "updates": 0, "saves": saves, "unknown": 1}
        table = {"name": "t", "kind": "table", "dtype": "float32", "shape": []}
        table |= {"settings": make_settings(unknown=1), "shards": [shard], "unknown": 1}
        array = {"name": "a", "kind": "array", "dtype": "int16", "shape": [3]}
        array["files"] = [file | {"tensor": "start"}, rest | {"tensor": "rest"}]
        self.write_manifest([table, array])

        wanted = reader.Table("float32", [], make_settings(), clock=6)
        wanted.rows[3] = Row(np.float32(30).tobytes(), b"", age=6)
        wanted.counts[2] = Count(2, age=2)
        path = self.folder / "loaded.safetensors"
        library.convert(self.folder, path)
        self.assert_holds(path, {"t": wanted, "a": column("int16", [1, 2, 3])})
        wanted.settings = table["settings"]
        self.assert_holds(self.folder, {"t": wanted, "a": column("int16", [1, 2, 3])})

    def write_table_of_one_key(self, key, shard, *, rows=1, counted=False, **settings):
        """Of two shards, of which the other is empty."""
        prefix, sizes = ("counted_", (0, 1)) if counted else ("", (1, 0))
        tensors = {f"{prefix}keys": column("int64", [key]), f"{prefix}ages": column("uint32", [0])}
        tensors["counts" if counted else "values"] = column("uint32" if counted else "float32", [1])
        file = self.write_data(0, tensors) | {"rows": sizes[0], "counted_keys": sizes[1]}
        saves = [{"clock": 0, "rows": 0, "pending_keys": 0, "files": []} for _ in range(2)]
        saves[shard] |= {"rows": rows, "pending_keys": sizes[1], "files": [file]}
        shards = [{"id": "0" * 16, "clock": 0, "updates": 0, "saves": [save]} for save in saves]
        table = {"name": "t", "kind": "table", "dtype": "float32", "shape": [], "shards": shards}
        self.write_manifest([table | {"settings": make_settings(**settings)}])

    def test_verifying_refuses_keys_and_totals_that_a_load_could_not_take(self):
        key = 1 << 40
        own = reader.owner(key, 2)
        self.write_table_of_one_key(key, own)
        library.verify(self.folder)
        for shard, faults, words in (
            (1 - own, {}, "another shard"),
            (1 - own, {"counted": True, "rows": 0}, "another shard"),
            (own, {"rows": 0}, "describes the files of 't' wrongly"),
            (own, {"key_dtype": "int32"}, "does not fit"),
        ):
            self.write_table_of_one_key(key, shard, **faults)
            with self.assertRaisesRegex(library.StepwellError, words) as caught:
                library.verify(self.folder)
            self.assertEqual(caught.exception.status, library.CORRUPT)

    def test_unknown_kind_is_damage_unless_the_version_is_newer(self):
        entry = {
            "name": "x",
            "kind": "graph",
            "dtype": "int8",
            "shape": [0],
            "files": [],
        }
        for version, status, words in (
            (1, library.CORRUPT, "no valid kind"),
            (1000, library.UNAVAILABLE, "version 1000"),
        ):
            self.write_manifest([entry], version)
            with self.assertRaisesRegex(library.StepwellError, words) as caught:
                library.load_arrays(self.folder)
            self.assertEqual(caught.exception.status, status)


class Fixture(InFolder):
    def test_all_forms_hold_the_same_tables_with_the_frozen_digests(self):
        folder = reader.read(FIXTURE / "folder")
        self.assert_holds(FIXTURE / "single.safetensors", *folder)
        self.assert_holds(FIXTURE / "split", *folder)
        digests = [
            sum(xxh3_64_intdigest(row.values, key % 2**64) for key, row in t.rows.items())
            for t in folder.objects.values()
            if isinstance(t, reader.Table)
        ]
        frozen = (FIXTURE / "digests.txt").read_text().split()[::2]
        self.assertEqual([f"{digest % 2**64:016x}" for digest in digests], frozen)

    def test_tensors_hold_the_arrays_bytes(self):
        roles = itertools.cycle(["other", "parameter", "gradient", "optimizer_state", "activation"])
        wanted = {
            name: reader.Tensor(next(roles), array)
            for name, array in reader.read(FIXTURE / "folder").objects.items()
            if isinstance(array, Array)
        }
        wanted["ballast"] = reader.Tensor("other", Array("uint8", [8192], bytes(8192)))
        for name in ("tensors", "tensors.safetensors"):
            self.assert_holds(FIXTURE / name, wanted)
            for converted in (self.folder / "again", self.folder / "again.safetensors"):
                library.convert(FIXTURE / name, converted)
                self.assert_holds(converted, wanted)

    def test_reader_notices_a_changed_byte_under_each_kind_of_checksum(self):
        copy = shutil.copytree(FIXTURE / "folder", self.folder / "copy")
        data = min(copy.glob("*.safetensors"))
        for path, words, change in (
            (
                copy / "manifest.json",
                "manifest",
                lambda b: b.replace(b"\n ", b"\n\t", 1),
            ),
            (data, "header", lambda b: b.replace(b"} ", b"}\t", 1)),
            (data, "tensor", lambda b: b[:-1] + bytes([b[-1] ^ 1])),
        ):
            whole = path.read_bytes()
            path.write_bytes(change(whole))
            with self.assertRaisesRegex(reader.FormatError, f"{words} checksum"):
                reader.read(copy)
            path.write_bytes(whole)


if __name__ == "__main__":
    unittest.main()
