"""Reads checkpoints as docs/format.md describes them, without Stepwell.

The safetensors package parses each data file, and every checksum is checked. A whole
checkpoint is kept in memory.
"""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

# Each type's name in safetensors, and its bits.
DTYPES = {
    **{f"float{bits}": (f"F{bits}", bits) for bits in (64, 32, 16)},
    **{f"int{bits}": (f"I{bits}", bits) for bits in (64, 32, 16, 8)},
    **{f"uint{bits}": (f"U{bits}", bits) for bits in (64, 32, 16, 8)},
    "bfloat16": ("BF16", 16),
    "bool": ("BOOL", 8),
    "complex64": ("C64", 64),
    "float8_e4m3fn": ("F8_E4M3", 8),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", 8),
    "float8_e5m2": ("F8_E5M2", 8),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", 8),
    "float8_e8m0fnu": ("F8_E8M0", 8),
    "float6_e2m3fn": ("F6_E2M3", 6),
    "float6_e3m2fn": ("F6_E3M2", 6),
    "float4_e2m1fn": ("F4", 4),
    "complex128": (None, 128),
    "int4": (None, 4),
    "utf32": (None, 32),
}

ENDING = b'"\n}\n'


class FormatError(Exception):
    pass


class Array(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes


class Tensor(NamedTuple):
    role: str
    array: Array


class Row(NamedTuple):
    """`values` is of the table's dtype, and `state` of float32."""

    values: bytes
    state: bytes
    age: int | None


class Count(NamedTuple):
    count: int
    age: int | None


@dataclass
class Table:
    dtype: str
    shape: list[int]
    settings: dict
    clock: int = 0
    updates: int = 0
    rows: dict[int, Row] = field(default_factory=dict)
    counts: dict[int, Count] = field(default_factory=dict)


class Checkpoint(NamedTuple):
    objects: dict[str, Array | Table]
    metadata: str | None


def require(condition, problem):
    if not condition:
        raise FormatError(problem)


def owner(key, shards):
    return xxh3_64_intdigest(key.to_bytes(8, "little", signed=True)) * shards >> 64


def array_bytes(dtype, shape):
    return (DTYPES[dtype][1] * math.prod(shape) + 7) // 8


class DataFile:
    def __init__(self, path):
        whole = path.read_bytes()
        self.size = len(whole)
        self.tensors = dict(safetensors.deserialize(whole))
        with safetensors.safe_open(path, "numpy") as file:
            self.metadata = file.metadata() or {}
            in_order = [self.tensors[name]["data"] for name in file.offset_keys()]

        self.checksum = self.metadata["stepwell.header_xxh3"]
        head = whole[: 8 + int.from_bytes(whole[:8], "little")]
        blank = head.replace(self.checksum.encode(), b"0" * 16, 1)
        require(xxh3_64_hexdigest(blank) == self.checksum, f"{path}: header checksum")
        joined = "".join(xxh3_64_hexdigest(data) for data in in_order if data)
        require(joined == self.metadata["stepwell.xxh3"], f"{path}: tensor checksum")

    def take(self, name, code, shape):
        """The bytes of a tensor that must have this type and shape."""
        tensor = self.tensors[name]
        require((tensor["dtype"], tensor["shape"]) == (code, shape), f"the tensor {name}")
        return bytes(tensor["data"])


def state_floats(table):
    dim = math.prod(table.shape)
    floats = {
        "sgd": 0,
        "adagrad": dim,
        "rowwise_adagrad": 1,
        "adam": 2 * dim,
        "ftrl": 2 * dim,
    }
    optimizer = table.settings["optimizer"]
    return floats[optimizer["kind"]] if optimizer else 0


def apply_columns(table, file, prefix, rows, counted, ticks_since):
    def take(column, code, shape):
        if 0 in shape:
            require(prefix + column not in file.tensors, f"an empty {column}")
            return b""
        return file.take(prefix + column, code, shape)

    def numbers(column, code, length):
        data = take(column, code, [length])
        return np.frombuffer(data, {"I64": "<i8", "U32": "<u4"}[code]).tolist()

    def ages(column, length):
        if table.settings["evict_filter_value"] == 0:
            return [None] * length
        return [age + ticks_since for age in numbers(column, "U32", length)]

    def pieces(column, code, shape):
        data = take(column, code, [rows, *shape])
        return [data[i * len(data) // rows : (i + 1) * len(data) // rows] for i in range(rows)]

    for key, count, age in zip(
        numbers("counted_keys", "I64", counted),
        numbers("counts", "U32", counted),
        ages("counted_ages", counted),
        strict=True,
    ):
        table.rows.pop(key, None)
        table.counts.pop(key, None)
        if count > 0:
            table.counts[key] = Count(count, age)

    for key, *row in zip(
        numbers("keys", "I64", rows),
        pieces("values", DTYPES[table.dtype][0], table.shape),
        pieces("state", "F32", [state_floats(table)]),
        ages("ages", rows),
        strict=True,
    ):
        table.counts.pop(key, None)
        table.rows[key] = Row(*row)


def new_table(entry):
    return Table(entry["dtype"], entry["shape"], entry["settings"])


def check_size(table, stated):
    size = len(table.rows), len(table.counts)
    require(size == (stated["rows"], stated["pending_keys"]), "the number of keys")


def open_listed(folder, entry):
    name = entry["file"]
    require(
        re.fullmatch(r"stepwell-[0-9a-f]{16}-[0-9]+\.safetensors", name),
        f"the name {name}",
    )
    file = DataFile(folder / name)
    require(file.size == entry["bytes"], f"{name}: the length")
    require(file.checksum == entry["header_xxh3"], f"{name}: listed checksum")
    return file


def folder_table(folder, entry):
    table = new_table(entry)
    for number, shard in enumerate(entry["shards"]):
        # Each shard is read apart, so that its erasures cannot reach another's keys.
        part = new_table(entry)
        for save in shard["saves"]:
            for listed in save["files"]:
                file = open_listed(folder, listed)
                prefix = listed.get("prefix", "")
                size = listed["rows"], listed["counted_keys"]
                apply_columns(part, file, prefix, *size, shard["clock"] - save["clock"])
            check_size(part, save)
        for key in part.rows | part.counts:
            require(owner(key, len(entry["shards"])) == number, f"the shard of key {key}")
        table.rows |= part.rows
        table.counts |= part.counts
        table.clock = max(table.clock, shard["clock"])
        table.updates = max(table.updates, shard["updates"])
    return table


def folder_array(folder, entry):
    data = b"".join(
        open_listed(folder, listed).tensors[listed["tensor"]]["data"] for listed in entry["files"]
    )
    require(len(data) == array_bytes(entry["dtype"], entry["shape"]), "an array's length")
    return Array(entry["dtype"], entry["shape"], data)


def single_table(file, entry):
    table = new_table(entry)
    table.clock, table.updates = entry["clock"], entry["updates"]
    apply_columns(table, file, entry["prefix"], entry["rows"], entry["pending_keys"], 0)
    check_size(table, entry)
    return table


def single_array(file, entry):
    dtype, shape = entry["dtype"], entry["shape"]
    code, bits = DTYPES[dtype]
    as_it_is = code and bits * math.prod(shape) % 8 == 0
    form = (code, shape) if as_it_is else ("U8", [array_bytes(dtype, shape)])
    return Array(dtype, shape, file.take(entry["tensor"], *form))


def parse_manifest(text):
    manifest = json.loads(text)
    require(manifest["version"] == 1, f"format version {manifest['version']}")
    return manifest


def read(path):
    """Reads a folder that nobody is saving to, or a single file that Stepwell wrote."""
    path = Path(path)
    if path.is_dir():
        text = (path / "manifest.json").read_bytes()
        manifest = parse_manifest(text)
        require(manifest["format"] == "stepwell-checkpoint", "another format")
        body = text[: -16 - len(ENDING)]
        require(
            text == body + xxh3_64_hexdigest(body).encode() + ENDING,
            "manifest checksum",
        )
        source, readers = path, {"table": folder_table, "array": folder_array}
    else:
        source, readers = DataFile(path), {"table": single_table, "array": single_array}
        manifest = parse_manifest(source.metadata["stepwell.manifest"])
    readers["tensor"] = lambda source, entry: Tensor(
        entry.get("role", "other"), readers["array"](source, entry)
    )
    objects = {
        entry["name"]: readers[entry["kind"]](source, entry) for entry in manifest["objects"]
    }
    require(len(objects) == len(manifest["objects"]), "a repeated name")
    return Checkpoint(objects, manifest["metadata"])
