"""Answers to the arguments that people bring along from other libraries."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type[Any])


def check_keywords(given: Iterable[str], known: Collection[str], advice: Mapping[str, str]) -> None:
    """`advice` tells, for keywords that are not known, what to do instead."""
    for name in given:
        if name in known:
            continue
        if name in advice:
            raise TypeError(f"leave out {name}: {advice[name]}")
        nearest = difflib.get_close_matches(name, known, 1)
        remedy = f"did you mean {nearest[0]}?" if nearest else f"use any of {', '.join(known)}"
        raise TypeError(f"unknown argument {name!r}; {remedy}")


def advised(keywords: Mapping[str, str], positions: str) -> Callable[[Class], Class]:
    """Makes a class name the remedy when it is made wrongly, and leaves its signature as it is.

    `keywords` is as for `check_keywords`. `positions` is for too many positional arguments.
    """

    def decorate(kind: Class) -> Class:
        init = kind.__init__
        _, *parameters = inspect.signature(init).parameters.values()
        names = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        passes_others_on = len(names) < len(parameters)

        @functools.wraps(init)
        def checked(self: object, *values: object, **named: object) -> None:
            if len(values) > len(positional) or named.keys() & positional[: len(values)]:
                raise TypeError(positions)
            judged = [name for name in named if name in keywords or not passes_others_on]
            check_keywords(judged, names, keywords)
            init(self, *values, **named)

        kind.__init__ = checked
        return kind

    return decorate
