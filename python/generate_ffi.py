"""Usage: generate_ffi.py INCLUDE_DIR OUTPUT

Writes the package's cffi declarations from the public headers. The result is plain Python, which
depends on no interpreter's ABI.
"""

import re
import sys
from pathlib import Path

import cffi


def declarations(folder: Path, name: str, seen: set[str]) -> str:
    """A header's declarations, after those of the headers that it includes."""
    if name in seen:
        return ""
    seen.add(name)
    text = (folder / name).read_text(encoding="utf-8")
    included = re.findall(r"^#include <(stepwell/\w+\.h)>", text, flags=re.MULTILINE)
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = re.sub(r"^#(?!define \w+ \d+$).*$|\bSW_API\b", "", text, flags=re.MULTILINE)
    return "".join(declarations(folder, other, seen) for other in included) + text


def main() -> None:
    include, output = sys.argv[1:]
    builder = cffi.FFI()
    builder.cdef(declarations(Path(include), "stepwell/stepwell.h", set()))
    builder.set_source("stepwell._ffi", None)
    builder.emit_python_code(output)


if __name__ == "__main__":
    main()
