"""YAML in which every scalar stays text, so that `no`, `0` and `1.0` can be names."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from lagrange_consistency.errors import InputError

MAX_BYTES = 2**20
MAX_VALUES = 200_000  # with every alias expanded


def read_yaml(path: Path) -> Any:
    """Nested dicts, lists and strings. A key with no value, or with `null`, holds None."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"the file is over the limit of {MAX_BYTES >> 20} MB")
        root = yaml.compose(content.decode("utf-8-sig"), yaml.SafeLoader)
        return None if root is None else _convert(root, itertools.count())
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text; save it as UTF-8") from error
    except RecursionError as error:
        raise InputError("the file is nested too deeply") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; write paths with /" if "double-quoted" in (error.context or "") else ""
        raise InputError(f"line {line} is not valid YAML: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"the file is not valid YAML: {str(error).splitlines()[0]}") from error


def scalar(value: str) -> str:
    """`value` as a YAML scalar, quoted where it has to be."""
    if re.fullmatch(r"[\w./]([\w./ -]*[\w./])?", value) and value.lower() != "null" and " -" not in value:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _convert(node: yaml.Node, count: Iterator[int]) -> Any:
    if next(count) > MAX_VALUES:
        raise InputError(f"the file expands past the limit of {MAX_VALUES:,} values")
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, count) for item in node.value]
    mapping: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"line {line} has a key that is not a name")
        if key.value in mapping:
            raise InputError(f"line {line} repeats the key {key.value!r}")
        content = _convert(value, count)
        mapping[key.value] = None if value.tag.endswith(":null") else content
    return mapping
