"""Runs the `stepwell` command, which is a C program inside the package."""

import os
import sys
from typing import NoReturn

from stepwell._native import BUILT


def main() -> NoReturn:
    os.execv(BUILT / "stepwell", ["stepwell", *sys.argv[1:]])


if __name__ == "__main__":
    main()
