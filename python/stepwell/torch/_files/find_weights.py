"""Finding the tensors at a path: in a safetensors file, in shards, or in a checkpoint folder."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from dataclasses import dataclass
from pathlib import Path, PurePath

from stepwell._context import Context
from stepwell._errors import CorruptError
from stepwell._files import Reader
from stepwell._native import StrPath, lib
from stepwell.torch._files import layout

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"

_MANIFEST = "manifest.json"
_MOST_INDEX_BYTES = 64 << 20
_MOST_INDEX_VALUES = 1 << 20
_PICKLES = (".bin", ".pt", ".pth", ".bin.index.json")
_CONVERT = "load the model with PyTorch once, and write it with swt.save_weights"


@dataclass(frozen=True)
class Entry:
    reader: Reader
    name: str


def has_only_weights(path: StrPath) -> bool:
    """Whether it is a folder such as `save_weights` writes, and no checkpoint."""
    folder = Path(os.fsdecode(path))
    has_weights = any(os.path.exists(folder / name) for name in (SINGLE, INDEX))
    return has_weights and not os.path.exists(folder / _MANIFEST)


def _choose_in(folder: Path) -> Path:
    for name in (SINGLE, INDEX):
        if os.path.lexists(folder / name):
            return folder / name
    if (folder / _MANIFEST).exists() and any(folder.glob("stepwell-*.safetensors")):
        return folder
    found = sorted(folder.glob("*.safetensors.index.json")) or sorted(folder.glob("*.safetensors"))
    if len(found) == 1:
        return found[0]
    if found:
        problem = f"{INDEX}, but has {len(found)} files like {found[0].name}; pass one of them, or "
        problem += "if they are shards, fetch their index"
    elif any(name.endswith(_PICKLES) for name in os.listdir(folder)):
        problem = f"safetensors file, and pickles are not read; {_CONVERT}"
    else:
        problem = "safetensors file; check the path"
    raise FileNotFoundError(errno.ENOENT, f"'{folder}' has no {problem}")


def _stays_in_folder(file: str) -> bool:
    """By its name. Links are followed, since the Hugging Face Hub's cache is made of them."""
    path = PurePath(file)
    return file.isprintable() and bool(path.parts) and not (path.root or ".." in path.parts)


def _read_index(path: Path) -> dict[str, str]:
    if path.stat().st_size > _MOST_INDEX_BYTES or not path.is_file():
        raise CorruptError(
            f"'{path}' is not a file of at most {_MOST_INDEX_BYTES >> 20} MiB, as an index is; "
            "fetch or save it again"
        )
    text = path.read_bytes()
    if sum(map(text.count, b",[{")) > _MOST_INDEX_VALUES:
        raise CorruptError(
            f"'{path}' has over {_MOST_INDEX_VALUES:,} values, which no index has; "
            "fetch or save it again"
        )
    try:
        index = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptError(f"'{path}' is not JSON ({error}); fetch or save it again") from None
    files = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(files, dict) or not all(isinstance(file, str) for file in files.values()):
        raise CorruptError(
            f"'{path}' has no weight_map from names to files; pass a folder or its {INDEX}"
        )
    for file in files.values():
        if not _stays_in_folder(file):
            raise CorruptError(
                f"'{path}' names {file!r}, which is no file within its folder; put the shards "
                "beside it, and give their names alone"
            )
    return files


def _list_entries(path: Path, reader: Reader) -> dict[str, Entry]:
    if layout.saved_ranks(path, reader) is not None:
        state = layout.read_tree(reader, layout.MODEL_TREE)["state"].items()
        return {
            name: Entry(reader, packed["tensor"])
            for name, packed in state
            if isinstance(packed, dict) and "tensor" in packed
        }
    names = reader.names()
    return {name: Entry(reader, name) for name in names if not reader.describe(name).is_table}


def _aliases(reader: Reader, entries: dict[str, Entry]) -> dict[str, Entry]:
    """The metadata leads from each name that was left out as tied, to the one that was kept."""
    metadata = reader.parsed_metadata()
    return {
        name: entries[kept]
        for name, kept in (metadata.items() if isinstance(metadata, dict) else ())
        if name != "format" and isinstance(kept, str) and kept in entries
    }


def _open_shards(
    index_path: Path, context: Context, stack: contextlib.ExitStack
) -> tuple[list[Reader], dict[str, Entry]]:
    index, kind = _read_index(index_path), lib.SW_FORMAT_SAFETENSORS
    shards = {
        file: stack.enter_context(Reader(context, index_path.parent / file, kind))
        for file in dict.fromkeys(index.values())
    }
    held = {file: set(reader.names()) for file, reader in shards.items()}
    for name, file in index.items():
        if name not in held[file]:
            raise CorruptError(
                f"'{index_path}' puts {name!r} in {file}, which lacks it; fetch or save them again"
            )
    return list(shards.values()), {name: Entry(shards[file], name) for name, file in index.items()}


def open_entries(path: StrPath, context: Context, stack: contextlib.ExitStack) -> dict[str, Entry]:
    """The tensors by their names in the model. Their files are open until `stack` ends."""
    given = Path(os.fsdecode(path))
    if not os.path.lexists(given):
        raise FileNotFoundError(
            errno.ENOENT,
            f"there are no weights at '{given}'; pass a safetensors file or a folder. For a model "
            "on the Hugging Face Hub, pass what huggingface_hub.snapshot_download returns",
        )
    chosen = _choose_in(given) if given.is_dir() else given
    if chosen.name.endswith(_PICKLES):
        raise ValueError(f"'{chosen}' is no safetensors file, and pickles are not read; {_CONVERT}")
    if chosen.suffix.lower() != ".json":
        kind = lib.SW_FORMAT_FOLDER if chosen.is_dir() else lib.SW_FORMAT_SAFETENSORS
        readers = [stack.enter_context(Reader(context, chosen, kind))]
        entries = _list_entries(chosen, readers[0])
    else:
        readers, entries = _open_shards(chosen, context, stack)
    for reader in readers:
        entries = _aliases(reader, entries) | entries
    return entries
