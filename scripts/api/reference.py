"""Usage: reference.py BUILD_DIR FOLDER

Writes the reference pages from the headers, the docstrings and the library's table of settings.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import public

Blocks = Iterator[str]

# From what every program needs to what few do.
HEADER_ORDER = """stepwell status settings context dtype optimizer table export checkpoint tensor
adamw device io aio_plugin capability ascend""".split()  # noqa: SIM905
SCAFFOLDING = re.compile(
    r"^#ifdef __cplusplus\n.*\n#endif\n"
    r"|^#(ifndef|include|endif|define (SW_API|\w+_H$)).*\n",
    re.MULTILINE,
)
PROTOTYPE = re.compile(r"^SW_API ([^;]*)", re.MULTILINE)
COMMENT = re.compile(r"/\* (.*?)\s*\*/\n", re.DOTALL)
WIDTH = 100


def prose(comment: str) -> str:
    text = re.sub(r"^ \* ?", "", comment, flags=re.MULTILINE)
    text = re.sub(r"(?<=:)\n - ", "\n\n - ", text)
    return re.sub(r"(?<![`\w])(sw|SW)_\w+", r"`\g<0>`", text)


def without_export(prototype: re.Match[str]) -> str:
    """Aligned parameters move left with their bracket."""
    return prototype[1].replace("\n" + " " * 11, "\n    ")


def header_blocks(text: str) -> Blocks:
    """A comment at the margin becomes prose, and stands after the declarations that it is for."""
    opening = COMMENT.match(text)
    assert opening, "a header starts with its job"
    yield prose(opening[1])
    body = SCAFFOLDING.sub("", PROTOTYPE.sub(without_export, text[opening.end() :]))
    for paragraph in re.split(r"\n{2,}(?=\S)", body.strip() + "\n"):
        parts = re.split(r"^/\* (.*?)\s*\*/$", paragraph, flags=re.MULTILINE | re.DOTALL)
        for comment, code in zip([None, *parts[1::2]], map(str.strip, parts[::2]), strict=True):
            if code:
                yield f"```c\n{code}\n```"
            if comment:
                is_heading = not code and not comment.endswith(".")
                yield f"### {comment}" if is_heading else prose(comment)


def c_page() -> Blocks:
    names = sorted((path.stem for path in public.HEADERS.glob("*.h")), key=HEADER_ORDER.index)
    yield "# The C API"
    yield " · ".join(f"[{name}.h](#{name}h)" for name in names)
    for name in names:
        yield f"## {name}.h"
        yield from header_blocks((public.HEADERS / f"{name}.h").read_text(encoding="utf-8"))


def signature(name: str, function: Any) -> str:
    listed = public.parameters(function)
    if listed is None:
        return f"class {name}({public.public_bases(function)[0].__name__})"
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in listed])
    line = f"{name}{bare}"
    if len(line) <= WIDTH:
        return line
    words = re.split(r", (?![^(]*\))", str(bare)[1:-1])
    return f"{name}(\n" + "".join(f"    {word},\n" for word in words) + ")"


def entry(declaration: str, documented: Any) -> Blocks:
    yield f"```python\n{declaration}\n```"
    text = inspect.cleandoc(documented.__doc__).replace("Args:\n", "")
    text = re.sub(r"^ {4}(\*{0,2}\w+):", r"- `\1`:", text, flags=re.MULTILINE)
    yield text.replace("\n" + " " * 8, "\n  ")


def class_blocks(name: str, kind: type) -> Blocks:
    described = {k: v for k, v in public.members(kind).items() if v is not None and v.__doc__}
    properties = {k: v for k, v in described.items() if isinstance(v, property)}
    if properties:
        yield "| Attribute | Meaning |\n|---|---|" + "".join(
            f"\n| `{label}`{' (can be set)' if each.fset else ''} | {cell(each.__doc__ or '')} |"
            for label, each in properties.items()
        )
    for label, member in described.items():
        if label not in properties:
            yield from entry(signature(f"{name}.{label}", member), member)


def python_page() -> Blocks:
    yield "# The Python API"
    for module in public.MODULES:
        named = public.exported(module)
        yield f"## {module.__name__}"
        yield inspect.cleandoc(module.__doc__ or "")
        names = sorted(named, key=str.lower)
        anchor = module.__name__.replace(".", "")
        yield " · ".join(f"[{name}](#{anchor}{name.lower()})" for name in names)
        for name in names:
            yield f"### {module.__name__}.{name}"
            yield from entry(signature(name, named[name]), named[name])
            if inspect.isclass(named[name]):
                yield from class_blocks(name, named[name])


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def settings_page(build: Path) -> Blocks:
    yield "# The settings"
    yield "[Settings](../settings.md) tells where they are given, and how values are written."
    yield "| Setting | Kind | Default | Meaning |\n|---|---|---|---|" + "".join(
        f"\n| `{each.name}` | {each.kind} | {'read-only' if each.read_only else cell(each.default)}"
        f" | {cell(each.help)} |"
        for each in public.settings(build)
    )


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build, folder = map(Path, sys.argv[1:])
    pages = {
        "c": ("include/stepwell", c_page()),
        "python": ("the docstrings", python_page()),
        "settings": ("src/config/catalog.c", settings_page(build)),
    }
    for name, (origin, blocks) in pages.items():
        text = "\n\n".join([f"<!-- `make api` writes this from {origin}. -->", *blocks])
        (folder / f"{name}.md").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
