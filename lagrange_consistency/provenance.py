"""Digests of code tell which program made a result: this package's, and a user's own objects'."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Container, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from lagrange_consistency import storage

_PACKAGE = Path(__file__).parent
_DEEPEST = 40  # levels of objects within objects


@cache
def code_digest() -> str:
    """Return a digest of the package's source, without the parts that only present results."""
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("*.py")):
        if not {"report", "export", "commands", "tracking"} & set(file.relative_to(_PACKAGE).parts):
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def object_digest(value: object, ignoring: Container[str] = ()) -> str:
    """Return a digest that changes with an object's values and weights, and with the user's code in it.

    It follows the user's functions into the constants, closures and globals that they read. Installed
    libraries and this package count by name alone. Attributes and keys named in `ignoring` do not count.
    """
    return storage.digest(_describe(value, (), ignoring))


def _describe(value: Any, above: tuple[int, ...], ignoring: Container[str]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | Path | np.generic):
        return str(value)
    if id(value) in above or len(above) > _DEEPEST:
        return None
    inner = partial(_describe, above=(*above, id(value)), ignoring=ignoring)
    if isinstance(value, torch.Tensor):
        if torch.nn.parameter.is_lazy(value):
            return "lazy"
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return list(value.shape), value.requires_grad, storage.digest(content)
    if isinstance(value, np.ndarray):
        return inner(value.tolist()) if value.dtype == object else (value.shape, storage.digest(value))
    if isinstance(value, Mapping):  # the hooks of a module are filed under running numbers
        items = [(key if isinstance(key, str) else "", each) for key, each in value.items()]
        return [(key, inner(each)) for key, each in items if key not in ignoring]
    if isinstance(value, set | frozenset):
        return sorted(map(str, map(inner, value)))
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return inner([value.__func__, value.__self__])
    if isinstance(value, staticmethod | classmethod):
        return inner(value.__func__)
    if isinstance(value, property):
        return inner(value.fget)
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, inner(value.co_consts)
    if isinstance(value, ModuleType):
        return value.__name__, inspect.getsource(value) if _is_users(value.__name__) else None
    if isinstance(value, FunctionType) and _is_users(value.__module__):
        read = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return inner([value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, read])
    if isinstance(value, type) and _is_users(value.__module__):
        own = {name: each for name, each in vars(value).items() if _is_written_by_hand(name, each)}
        return value.__name__, inner([own, value.__bases__])
    if isinstance(value, type) or inspect.isroutine(value):
        return getattr(value, "__qualname__", "")
    if is_dataclass(value):
        return inner([type(value), {f.name: getattr(value, f.name) for f in fields(value) if f.compare}])
    has_state = isinstance(value, torch.nn.Module) or _is_users(type(value).__module__)
    return inner([type(value), getattr(value, "__dict__", None) if has_state else None])


def _names(code: CodeType) -> list[str]:
    nested = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]
    return [*code.co_names, *nested]


def _is_written_by_hand(name: str, member: object) -> bool:
    """Python and dataclasses add members to a class, and their names start with an underscore."""
    if isinstance(member, FunctionType):
        return not name.startswith("__") or name in ("__init__", "__post_init__", "__call__")
    return not name.startswith("_")


@cache
def _is_users(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    if file is None:  # a notebook's code has no file, and nor has a module that is built in
        return module == "__main__" or (module or "").partition(".")[0] not in {
            "torch",
            *sys.stdlib_module_names,
        }
    installed = [str(_PACKAGE), *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))]
    in_library = "site-packages" in file or any(Path(file).is_relative_to(each) for each in installed)
    return not in_library
