"""Settings that come from Python are checked as strictly as those from the command line."""

import math
import numbers
import os
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from lagrange_consistency.errors import InputError, suggest

_PLAIN: dict[Any, tuple[Any, str]] = {
    Path: (str | os.PathLike, "a path"),
    str: (str, "text"),
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
}


def normalise_fields(settings: Any) -> None:
    """Give each field of a frozen dataclass its annotated type, or raise an `InputError` that names it.

    Text serves for a path, and a list or a single value for a tuple.
    """
    for field in fields(settings):
        value = _normalise(getattr(settings, field.name), field.type, field.name)
        object.__setattr__(settings, field.name, value)


def check_at_least(settings: object, **lowest: float) -> None:
    """Refuse a field, or an item of one, that is under its value in `lowest` or is not finite."""
    for name, low in lowest.items():
        given = getattr(settings, name)
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and not low <= value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be {low:g} or more, not {value:g}")


def _normalise(value: Any, kind: Any, name: str) -> Any:
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in options else _normalise(value, options[0], name)
    if origin is Literal:
        if value not in options:
            raise InputError(f"unknown {name} {value!r}; {suggest(str(value), options)}")
    elif origin is tuple:
        several = isinstance(value, Iterable) and not isinstance(value, str) and not callable(value)
        return tuple(_normalise(item, options[0], name) for item in (value if several else [value]))
    elif hasattr(kind, "__metadata__"):  # where text is annotated, an object may stand for it
        return value if options[0] is str else _normalise(value, options[0], name)
    elif kind in _PLAIN:
        accepted, words = _PLAIN[kind]
        if not isinstance(value, accepted):
            raise InputError(f"{name} takes {words}, not {value!r}")
        return kind(value)
    elif isinstance(kind, type) and is_dataclass(kind) and not isinstance(value, kind):
        raise InputError(f"{name} takes a {kind.__name__}, not {value!r}")
    return value
