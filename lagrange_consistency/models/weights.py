"""This module loads a user's file of weights into a timm model, and checks that all of it fits."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from lagrange_consistency.errors import InputError

# Parts that serve only the task that the weights were first trained on. A file may have or lack them.
_TASK_PARTS = {"head", "head_dist", "AuxLogits", "mask_token"}


def weights_digest(path: Path) -> str:
    """Hash the file's content, so that copies on other machines count as the same weights."""
    with _weights_file(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def create_with_weights(name: str, path: Path, options: dict[str, Any]) -> nn.Module:
    """Create a timm model from a file that holds every one of its layers, and no further layer."""
    import timm

    overlay = {"file": str(_weights_file(path)), "custom_load": False}
    with _recorded_loads() as loads:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    classifiers = model.pretrained_cfg.get("classifier") or ()  # type: ignore[operator, union-attr]
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
    optional = _TASK_PARTS | {each.partition(".")[0] for each in classifiers}
    derived = dict(model.named_buffers()).keys() - model.state_dict().keys()

    def needed(keys: list[str]) -> list[str]:
        keys = [key for key in keys if key.partition(".")[0] not in optional and key not in derived]
        return [key for key in keys if not key.endswith("num_batches_tracked")]

    missing, unused = map(needed, loads[model])
    start = f"cannot load backbone {name!r}: {path}"
    if missing and (longer := next((key for key in unused if key.endswith(f".{missing[0]}")), None)):
        prefix = longer.removesuffix(missing[0])
        raise InputError(f"{start} has keys that start with {prefix!r}; save them without that prefix")
    cure = "name the network that they belong to with --backbone"
    if missing:
        raise InputError(f"{start} lacks {len(missing)} of its tensors, such as {missing[0]!r}; {cure}")
    if further := [key for key in unused if hasattr(model, key.partition(".")[0])]:
        raise InputError(f"{start} has {len(further)} tensors too many, such as {further[0]!r}; {cure}")
    return model


@contextmanager
def _recorded_loads() -> Iterator[dict[nn.Module, Any]]:
    """Record the missing and unexpected keys of `load_state_dict` for the modules built in this block.

    timm renames and resizes a file's tensors, loads them with `strict=False` and discards the outcome.
    """
    loads: dict[nn.Module, Any] = {}
    watched: set[nn.Module] = set()
    with ExitStack() as hooks:

        def record(module: nn.Module, keys: Any) -> None:
            loads[module] = keys

        def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
            if parent not in watched:
                watched.add(parent)
                hooks.enter_context(parent.register_load_state_dict_post_hook(record))

        def is_news(message: logging.LogRecord) -> bool:
            """Drop timm's list of every unexpected key, which would bury the refusal."""
            return not message.getMessage().startswith("Unexpected keys")

        logger = logging.getLogger("timm.models._builder")
        logger.addFilter(is_news)
        hooks.callback(logger.removeFilter, is_news)
        hooks.enter_context(register_module_module_registration_hook(watch))
        yield loads


def _weights_file(path: Path) -> Path:
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if len(files) != 1 or files[0].suffix != ".safetensors" or not files[0].is_file():
        raise InputError(f"{path} must be a .safetensors file, or a folder that holds exactly one")
    return files[0]
