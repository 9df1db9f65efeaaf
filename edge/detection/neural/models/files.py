"""The files of a model's directory, as model hubs lay them out."""

import json
from pathlib import Path
from typing import Any

from common.runtime.errors import CrowdwatchError

CONFIG_FILENAME = "config.json"
PREPROCESSOR_FILENAME = "preprocessor_config.json"
WEIGHTS_FILENAME = "model.safetensors"
ONNX_GRAPH_PATHS = ("onnx/model.onnx", "model.onnx")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file at `path`, or an empty one if the file does not exist."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError, RecursionError:
        content = None
    if not isinstance(content, dict):
        raise CrowdwatchError(f"{path} is not a JSON object. Copy it again")
    return content


def is_supported_detr(config: dict[str, Any]) -> bool:
    """Return whether `build_detr_graph` supports the network that `config`, a config.json, describes."""
    return (
        config.get("model_type") == "detr"
        and not config.get("dilation")
        and config.get("position_embedding_type", "sine") == "sine"
        and config.get("activation_function", "relu") == "relu"
    )
