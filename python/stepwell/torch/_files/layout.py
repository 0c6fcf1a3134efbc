"""The names and the version of what `save` puts in a checkpoint, as docs/format.md promises them.

Tables and the entries of the state dict are objects under their own names. Optimizers and extra
state are trees: JSON in an array of bytes, beside the arrays that it names.
"""

from __future__ import annotations

import json
import secrets
from typing import Any

import numpy as np

from stepwell._dense import to_dense
from stepwell._errors import CorruptError
from stepwell._files import Reader, Saver
from stepwell._native import StrPath

_VERSION_KEY = "stepwell.torch"
_VERSION = 1

MODEL_TREE = "/model"


def extra_tree(rank: int) -> str:
    return f"/extra/{rank}"


def set_metadata(saver: Saver, ranks: int) -> None:
    """The random mark lets the ranks of a load tell whether they have opened the same save."""
    metadata = {_VERSION_KEY: _VERSION, "ranks": ranks, "save": secrets.token_hex(8)}
    saver.set_metadata(json.dumps(metadata))


def saved_ranks(path: StrPath, reader: Reader) -> int | None:
    """How many ranks wrote the checkpoint, or None if `save` did not."""
    metadata = reader.parsed_metadata()
    version = metadata.get(_VERSION_KEY) if isinstance(metadata, dict) else None
    if type(version) is not int:
        return None
    if version != _VERSION:
        raise ValueError(
            f"'{path}' has version {version} of swt.save's layout, and this release reads version "
            f"{_VERSION}; upgrade Stepwell"
        )
    return int(metadata["ranks"])


def add_tree(saver: Saver, name: str, tree: Any) -> None:
    saver.add_dense(name, to_dense(np.frombuffer(json.dumps(tree).encode(), np.uint8), name))


def read_tree(reader: Reader, name: str) -> Any:
    text = reader.read_dense(name).data.tobytes()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptError(
            f"the checkpoint's {name!r} is not the JSON that swt.save writes ({error}); "
            "restore it from a copy"
        ) from None
