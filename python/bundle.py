"""Copies the library and the command into a wheel, with every library that they need but libc.

The copies get private file names and private symbols. Otherwise the loader could give Stepwell
another copy that the process already has, or give Stepwell's copy to someone else.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LIBC = re.compile(r"(lib(c|m|dl|rt|pthread)|ld(-[\w-]+|64)?|libc\.musl-\w+)\.so")
PREFIX = "stepwell_"
LIBRARIES = "_libraries"


def output(*command: str | Path) -> str:
    environment = {**os.environ, "LC_ALL": "C"}
    return subprocess.check_output(command, text=True, env=environment)


def dependencies(binaries: list[Path]) -> dict[str, Path]:
    """The file behind each name that the loader looks for, directly or not."""
    listing = output("ldd", *binaries)
    found = dict(re.findall(r"^\s*([^\s/]+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE))
    if missing := [name for name, path in found.items() if path == "not found"]:
        sys.exit(f"cannot find {', '.join(missing)}; add the folder to LD_LIBRARY_PATH")
    return {name: Path(path) for name, path in found.items() if not LIBC.match(name)}


def exported_symbols(library: Path) -> set[str]:
    rows = (line.split() for line in output("nm", "-D", "--defined-only", library).splitlines())
    # An absolute symbol is the name of a version.
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def private_name(name: str) -> str:
    return f"lib{PREFIX}{name.removeprefix('lib')}"


def bundle(patchelf: str, package: Path, ours: dict[str, Path], needed: dict[str, Path]) -> None:
    symbols = {symbol for path in needed.values() for symbol in exported_symbols(path)}
    replacements = [word for n in needed for word in ("--replace-needed", n, private_name(n))]
    copies = {package / name: path for name, path in ours.items()}
    copies |= {package / LIBRARIES / private_name(name): path for name, path in needed.items()}

    (package / LIBRARIES).mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{symbol} {PREFIX}{symbol}\n" for symbol in sorted(symbols))
        renames.flush()
        for copy, source in copies.items():
            shutil.copyfile(source, copy)
            copy.chmod(0o755)
            output(patchelf, "--rename-dynamic-symbols", renames.name, copy)
            output(patchelf, *replacements, copy)
            if copy.parent == package:
                output(patchelf, "--set-rpath", f"$ORIGIN/{LIBRARIES}", copy)
            else:
                output(patchelf, "--set-soname", copy.name, copy)
                output(patchelf, "--set-rpath", "$ORIGIN", copy)


def copy_license(library: Path, folder: Path) -> None:
    """Copies the notice of the Debian package that holds the library, and the texts it cites."""
    real = library.resolve()
    try:
        # A pattern, because dpkg may know the file under /lib or under /usr/lib.
        owner = output("dpkg-query", "--search", f"*/{real.parent.name}/{real.name}").split(":")[0]
        notice = Path("/usr/share/doc", owner, "copyright").read_bytes()
    except (OSError, subprocess.CalledProcessError):
        print(f"warning: no licence found for {library}; add it before sharing this wheel")
        return
    source = output("dpkg-query", "--show", "-f", "${source:Package}_${source:Version}\n", owner)
    # A colon cannot be in every file system's names.
    (folder / re.sub(r"_\d+:", "_", source.split()[0])).write_bytes(notice)
    for cited in set(re.findall(rb"/usr/share/common-licenses/[\w.-]*\w", notice)):
        if Path(cited.decode()).exists():
            shutil.copy(cited.decode(), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patchelf", required=True)
    for name in ("--library", "--command", "--linked-in", "--package", "--licenses"):
        parser.add_argument(name, type=Path, required=True)
    given = parser.parse_args()

    ours = {"libstepwell.so": given.library, "stepwell": given.command}
    needed = dependencies(list(ours.values()))
    bundle(given.patchelf, given.package, ours, needed)
    given.licenses.mkdir(parents=True, exist_ok=True)
    for library in [*needed.values(), given.linked_in]:
        copy_license(library, given.licenses)


if __name__ == "__main__":
    main()
