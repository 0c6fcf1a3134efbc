"""Usage: surface.py BUILD_DIR check|record

The files in tests/surface list what programs may rely on, one fact a line. `check` fails if a line
is no longer true, or if a new fact is not listed. `record` adds the new ones, and removes none.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import public

import stepwell as sw

RECORDS = public.SOURCE / "tests/surface"
FROM_THE_MACHINE = ("offload_cpu_size", "offload_disk_size", "offload_path", "threads")
OPTIMIZERS = ("adagrad", "rowwise_adagrad", "adam", "ftrl", "sgd")
KEYS = np.array([0, 1, -1, 2**63 - 1, -(2**63), *range(1000, 1100)])

Facts = Iterator[str]


def struct_facts(ffi: Any, name: str) -> Facts:
    """Old programs leave padding unset, so no later field may move into it."""
    fields = ffi.typeof(name).fields
    ends = [field.offset for _, field in fields[1:]] + [ffi.sizeof(name)]
    for (label, field), end in zip(fields, ends, strict=True):
        yield f"{name}.{label}: {field.type.cname} in bytes {field.offset} to {end}"
    if fields[0][0] != "size":
        yield f"{name} has {ffi.sizeof(name)} bytes"


def header_facts(header: Path) -> Facts:
    text = header.read_text(encoding="utf-8")
    yield f"stepwell/{header.name} is a header"
    for name, value in re.findall(r'^#define (\w+) (".*")$', text, re.MULTILINE):
        yield f"{name} = {value}"
    for result, name, listed in re.findall(r"^SW_API (.*?)(\w+)\(([^;]*)\);", text, re.MULTILINE):
        types = [re.sub(r"(?<=[ *])\w+$", "", each.strip()).strip() for each in listed.split(",")]
        yield f"{name}({', '.join(types)}) gives {result.strip()}"


def c_facts(build: Path) -> Facts:
    ffi, library = public.load_library(build)
    for name in dir(library):
        if name.startswith("SW_") and not name.startswith("SW_VERSION_"):
            yield f"{name} = {getattr(library, name)}"
    for name in ffi.list_types()[0]:
        yield f"{name} is a type"
        if not name.endswith("_entry") and getattr(ffi.typeof(name), "fields", None):
            yield from struct_facts(ffi, name)
    for header in public.HEADERS.glob("*.h"):
        yield from header_facts(header)


def call_facts(name: str, function: Any) -> Facts:
    listed = public.parameters(function)
    if listed is None:
        return
    named = [each for each in listed if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    yield f"{name} needs ({', '.join(each.name for each in named if each.default is each.empty)})"
    for position, each in enumerate(listed):
        if each not in named:
            yield f"{name} takes any {each.kind.description} arguments"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by name"
        if each.default is not each.empty:
            yield f"{name} has the default {each.name}={each.default!r}"


def class_facts(name: str, kind: type) -> Facts:
    for base in public.public_bases(kind):
        yield f"{name} derives from {base.__name__}"
    for label, member in public.members(kind).items():
        if member is None or isinstance(member, property):
            yield f"{name}.{label} can be read"
            if member and member.fset:
                yield f"{name}.{label} can be set"
        else:
            yield from call_facts(f"{name}.{label}", member)


def python_facts(_build: Path) -> Facts:
    for module in public.MODULES:
        for label, value in public.exported(module).items():
            name = f"{module.__name__}.{label}"
            yield from call_facts(name, value)
            if inspect.isclass(value):
                yield from class_facts(name, value)
    with sw.Context() as context:
        results = {
            "Context.stats": context.stats(),
            "Table.stats": sw.Table(1, context=context).stats(),
            "Tensor.stats": sw.Tensor([1], context=context).stats(),
            "IO.stats": sw.IO(context=context).stats(),
            "estimate": sw.estimate(1, 1),
        }
    for name, result in results.items():
        yield from (f"stepwell.{name} gives {key}" for key in result)


def json_keys(value: Any, path: str = "") -> Facts:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}{key}"
            if key != "metadata":
                yield from json_keys(inner, f"{path}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from json_keys(inner, path)


def command_facts(build: Path) -> Facts:
    def run(words: str) -> str:
        command = [str(build / "stepwell"), *words.split()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    settings = {"--" + each.name.replace("_", "-") for each in public.settings(build)}
    for name in re.findall(r"^  (\w+)  ", run("--help"), re.MULTILINE):
        flags = re.findall(r"^  (--[\w-]+)( [A-Z])?", run(f"{name} --help"), re.MULTILINE)
        for flag, value in flags:
            subject = "a setting's flag is" if flag in settings else f"{name} takes"
            yield f"{subject} {flag}{' VALUE' if value else ''}"
    Path("log.csv").write_text(run("sample --rows 600"))
    for words in (
        "train log.csv --test log.csv --save model",
        "inspect model",
        "verify model",
        "compact model",
        "convert model model.safetensors",
    ):
        result = json.loads(run(f"{words} --json"))
        yield from (f"{words.split()[0]} --json gives {key}" for key in json_keys(result))
    # A digest stands for every default that the training has used.
    for flag in ("", *(f"--optimizer {name}" for name in OPTIMIZERS)):
        digest = json.loads(run(f"train log.csv --json {flag}"))["digest"]
        yield f"train {flag or 'with no flag'} gives the digest {digest}"
    # What lies deeper in these depends on the machine.
    for words in ("doctor", "tune --seconds 0.1"):
        result = json.loads(run(f"{words} --json"))
        yield from (f"{words.split()[0]} --json gives {key}" for key in result)


def setting_facts(build: Path) -> Facts:
    with sw.Context(offload_cpu_size="1GB") as context:
        values = context.settings
    for each in public.settings(build):
        yield f"{each.name} is of the kind {each.kind}"
        if not each.read_only:
            yield f"{each.name} can be set"
        if not each.read_only and each.name not in FROM_THE_MACHINE:
            yield f"{each.name} has the default {values[each.name]!r}"


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def value_facts(_build: Path) -> Facts:
    for text in ("", "a", "user:42", "größe", "x" * 1000):
        yield f"the key of {text[:8]!a} ({len(text)} long) is {sw.hash_keys([text])[0]}"
    for shards in (2, 7, 65536):
        yield f"owners among {shards}: {fingerprint(sw.shard_keys(KEYS, shards).tobytes())}"
    for default in (sw.Normal(0.5, 2), sw.Uniform(-1, 3)):
        for dtype in ("float32", "float16", "bfloat16"):
            table = sw.Table(37, value_dtype=dtype, default_value=default, seed=7)
            rows = fingerprint(table.get(KEYS).tobytes())
            kind = f"{type(default).__name__} {dtype}"
            yield f"first values, {kind}: {rows}, with the digest {table.digest():016x}"
            table.close()
    for path in public.SOURCE.glob("tests/**/version[0-9]*/**/*"):
        if path.is_file():
            yield f"{path.relative_to(public.SOURCE)}: {fingerprint(path.read_bytes())}"


SUBJECTS: dict[str, Callable[[Path], Facts]] = {
    "c": c_facts,
    "python": python_facts,
    "command": command_facts,
    "settings": setting_facts,
    "values": value_facts,
}


def compare(record: Path, facts: set[str], adds: bool) -> list[str]:
    listed = set(record.read_text().splitlines())
    if adds:
        listed |= facts
        record.write_text("".join(f"{line}\n" for line in sorted(listed)))
    return [f"{record.name}: broken: {line}" for line in sorted(listed - facts)] + [
        f"{record.name}: new, so run `make api`: {line}" for line in sorted(facts - listed)
    ]


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[2] not in ("check", "record"):
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    for name in [name for name in os.environ if name.startswith("STEPWELL_")]:
        del os.environ[name]
    complaints = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, facts in SUBJECTS.items():
            record = RECORDS / f"{name}.txt"
            complaints += compare(record, set(facts(build)), adds=sys.argv[2] == "record")
    sys.exit("\n".join(complaints) or None)


if __name__ == "__main__":
    main()
