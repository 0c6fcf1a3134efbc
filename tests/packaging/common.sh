#!/usr/bin/env bash
# What the checks share. Each runs in a temporary folder.
set -euo pipefail
export LC_ALL=C

work=$(mktemp -d "$PWD/work-XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "$1" >&2
    exit 1
}

# Usage: manual_block WORD. Prints the code block of docs/install.md that holds the word.
manual_block() {
    awk -v RS='```[a-z]*\n' -v word="$1" 'NR % 2 == 0 && index($0, word)' \
        "$SOURCE_DIR/docs/install.md" | grep . || fail "no code in docs/install.md has $1"
}

# Usage: manual_project WORD. Makes that block a project in the folder `project`.
manual_project() {
    mkdir project
    cp "$SOURCE_DIR/examples/table.c" project
    printf 'cmake_minimum_required(VERSION 3.18)\nproject(mine C)\n' >project/CMakeLists.txt
    manual_block "$1" >>project/CMakeLists.txt
}
