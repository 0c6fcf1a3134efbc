"""What programs rely on is kept, and the manual describes it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3]
PAGES = [*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")]


def call(script, argument):
    if not os.environ.get("STEPWELL_BUILD_DIR"):
        pytest.skip("STEPWELL_BUILD_DIR does not name a build of the C library")
    command = [sys.executable, SOURCE / "scripts/api" / script, os.environ["STEPWELL_BUILD_DIR"]]
    done = subprocess.run([*command, argument], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_every_recorded_name_argument_flag_setting_and_value_is_kept_and_none_is_unrecorded():
    call("surface.py", "check")


def test_the_reference_is_what_its_sources_give(tmp_path):
    call("reference.py", tmp_path)
    for page in (SOURCE / "docs/reference").iterdir():
        assert page.read_bytes() == (tmp_path / page.name).read_bytes(), "run `make api`"


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_c_name_in_the_manual_is_in_the_headers():
    declared = " ".join(path.read_text("utf-8") for path in SOURCE.glob("include/stepwell/*.h"))
    names = set(re.findall(r"\w+", declared))
    unknown = [
        f"{page.name}: {name}"
        for page in PAGES
        for name in re.findall(r"`((?:sw|SW)_\w*[^\W_])`", prose_of(page))
        if name not in names
    ]
    assert unknown == []
