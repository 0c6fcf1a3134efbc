"""Checks that each folder uses only those below it. A folder's subfolders count as part of it."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
TORCH = "python/stepwell/torch"

# Each stack is from the bottom up. The folders of one level use nothing of each other, and no stack
# uses another but through the public headers.
STACKS = [
    [
        ["include"],
        ["src/base"],
        ["src/config", "src/kernels", "src/queue"],
        ["src/device"],
        ["src/memory"],
        ["src/context"],
        ["src/io", "src/table", "src/tensor"],
        ["src/checkpoint"],
    ],
    [["cli/common"], ["cli/terminal"], ["cli/logs"], ["cli/model"], ["cli/subcommands"], ["cli"]],
    [["examples"]],
    [
        ["python/stepwell"],
        [f"{TORCH}/_common"],
        [f"{TORCH}/_tables", f"{TORCH}/_dense"],
        [f"{TORCH}/_files"],
        [TORCH],
    ],
]
PLACES = {
    folder: (stack, level)
    for stack, levels in enumerate(STACKS)
    for level, folders in enumerate(levels)
    for folder in folders
}


def layer_of(path: Path) -> str:
    for parent in map(str, path.relative_to(SOURCE).parents):
        if parent in PLACES:
            return parent
    sys.exit(f"{path} is in no layer; add its folder to {__file__}")


def may_use(user: str, used: str) -> bool:
    (stack, level), (its_stack, its_level) = PLACES[user], PLACES[used]
    return used in (user, "include") or (stack == its_stack and its_level < level)


def included(path: Path) -> Iterator[Path]:
    folders = (path.parent, SOURCE / path.relative_to(SOURCE).parts[0], SOURCE / "src")
    for name in re.findall(r'^ *# *include *["<](.*?)[">]', path.read_text("utf-8"), re.MULTILINE):
        found = [(folder / name).resolve() for folder in folders if (folder / name).is_file()]
        yield from found[:1]


def imported(path: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (parent + alias.name for alias in node.names):
                if name.startswith("stepwell."):
                    yield SOURCE / "python" / name.replace(".", "/") / "__init__.py"


def main() -> None:
    uses = [
        (path, used)
        for top in ("include", "src", "cli", "examples")
        for path in (SOURCE / top).rglob("*.[ch]")
        for used in included(path)
    ]
    package = (SOURCE / "python/stepwell").rglob("*.py")
    uses += [(path, used) for path in package for used in imported(path)]
    upward = {
        f"{path.relative_to(SOURCE)} may not use {layer_of(used)}"
        for path, used in uses
        if not may_use(layer_of(path), layer_of(used))
    }
    sys.exit("\n".join(sorted(upward)) or None)


if __name__ == "__main__":
    main()
