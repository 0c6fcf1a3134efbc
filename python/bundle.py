"""Copies the library and the command into a wheel, with every library that they need but libc.

The copies get private file names and private symbols. Otherwise the loader could give Stepwell
another copy that the process already has, or give Stepwell's copy to someone else. Their licences
go with them.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIBC = re.compile(r"(lib(c|m|dl|rt|pthread)|ld(-[\w-]+|64)?|libc\.musl-\w+)\.so")
PREFIX = "stepwell_"
LIBRARIES = "_libraries"
NOTICE = """\
Stepwell is under the Apache License 2.0. This wheel also holds the libraries below, each under
its own licence. Beside each is its Debian source package and version, which is also the name of
the file here that has its copyright notice and terms.

{libraries}

The shared libraries are in stepwell/{folder}. On {date}, patchelf changed their
names, their search paths and the names of their symbols, which now start with "{prefix}".
Their code is unchanged. nanopb and parts of xxHash and liburing are also compiled into Stepwell.

libaio and libcsv are under the GNU Lesser General Public License, version 2.1 or later. You may
change them, and reverse engineer Stepwell to debug your changes. To use your own build of either,
install it and build Stepwell's wheel from its source distribution. A released wheel has the
source of both in the folder "sources" here; whoever passes on another must add it.
"""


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


def copy_license(library: Path, folder: Path) -> str:
    """Copies the notice of the library's Debian package and the texts it cites; gives its name."""
    real = library.resolve()
    try:
        # A pattern, because dpkg may know the file under /lib or under /usr/lib.
        owner = output("dpkg-query", "--search", f"*/{real.parent.name}/{real.name}").split(":")[0]
        notice = Path("/usr/share/doc", owner, "copyright").read_bytes()
    except (OSError, subprocess.CalledProcessError):
        print(f"warning: no licence found for {library}; add it before sharing this wheel")
        return "NOT FOUND: add its licence before sharing this wheel"
    source = output("dpkg-query", "--show", "-f", "${source:Package}_${source:Version}\n", owner)
    # A colon cannot be in every file system's names.
    name = re.sub(r"_\d+:", "_", source.split()[0])
    (folder / name).write_bytes(notice)
    for cited in set(re.findall(rb"/usr/share/common-licenses/[\w.-]*\w", notice)):
        if Path(cited.decode()).exists():
            shutil.copy(cited.decode(), folder)
    return name


def write_licenses(libraries: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = sorted(f"  {path.name:24}{copy_license(path, folder)}" for path in libraries)
    # The LGPL asks for the date of a change.
    now = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH") or time.time()))
    date = time.strftime("%Y-%m-%d", now)
    notice = NOTICE.format(libraries="\n".join(rows), folder=LIBRARIES, date=date, prefix=PREFIX)
    (folder / "NOTICE").write_text(notice, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patchelf", required=True)
    for name in ("--library", "--command", "--linked-in", "--package", "--licenses"):
        parser.add_argument(name, type=Path, required=True)
    given = parser.parse_args()

    ours = {"libstepwell.so": given.library, "stepwell": given.command}
    needed = dependencies(list(ours.values()))
    bundle(given.patchelf, given.package, ours, needed)
    write_licenses([*needed.values(), given.linked_in], given.licenses)


if __name__ == "__main__":
    main()
