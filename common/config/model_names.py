"""Distinguishes a model hub's name from a path, so that a mistyped path is never sent to the hub."""

import os
import re
from pathlib import Path

HUB_NAME_PATTERN = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
FILE_SUFFIXES = {".onnx", ".ort", ".safetensors", ".json", ".bin", ".pt", ".pth", ".zip", ".gz"}


def resolve_model_name(model: str | os.PathLike[str], base_directory: Path) -> str:
    """Return `model` unchanged if it is a hub's `owner/name`, or else as a path resolved against `base_directory`."""
    if (
        isinstance(model, str)
        and HUB_NAME_PATTERN.fullmatch(model)
        and Path(model).suffix.lower() not in FILE_SUFFIXES
        and not os.path.lexists(base_directory / model.partition("/")[0])
    ):
        return model
    # Path.expanduser would raise for an unknown user.
    return str(base_directory.absolute() / os.path.expanduser(model))  # noqa: PTH111


def is_hub_model_name(name: str) -> bool:
    """Return whether `name`, a result of `resolve_model_name`, refers to a model hub."""
    return not Path(name).is_absolute()
