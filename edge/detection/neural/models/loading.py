"""Loads a runnable network from a hub's model name, a directory or an ONNX file."""

import fcntl
import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

from common.config.model_names import is_hub_model_name, resolve_model_name
from common.runtime.caches import ensure_temporary_cache_directory, get_user_cache_directory, is_writable_directory
from common.runtime.errors import CrowdwatchError
from edge.detection.neural.models.files import (
    CONFIG_FILENAME,
    ONNX_GRAPH_PATHS,
    PREPROCESSOR_FILENAME,
    WEIGHTS_FILENAME,
    is_supported_detr,
    read_json,
)
from edge.detection.neural.models.hub import fetch_model
from edge.detection.neural.models.network import DetectionNetwork

DETECTOR_EXTRA_PACKAGES = ("onnxruntime", "onnx", "huggingface_hub", "safetensors")


def load_network(model: str | os.PathLike[str]) -> DetectionNetwork:
    """Find or download `model`, and run it on one test image. Any failure raises `CrowdwatchError`."""
    if missing_packages := [package for package in DETECTOR_EXTRA_PACKAGES if not find_spec(package)]:
        raise CrowdwatchError(
            f"A detector needs {missing_packages[0]}, which is not installed. In Crowdwatch's directory, run: "
            "pip install '.[detector]'"
        )
    name = resolve_model_name(model, Path())
    try:
        path = fetch_model(name) if is_hub_model_name(name) else Path(name)
        directory = path if path.is_dir() else path.parent
        if directory.name == "onnx" and not (directory / CONFIG_FILENAME).exists():
            directory = directory.parent
        return DetectionNetwork(
            _resolve_graph_path(path),
            read_json(directory / CONFIG_FILENAME),
            read_json(directory / PREPROCESSOR_FILENAME),
        )
    except CrowdwatchError as error:
        raise CrowdwatchError(f"The detector {name} cannot be used: {error}.") from None
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        raise CrowdwatchError(f"The detector {name} cannot be used: {location}{error.strerror or error}.") from None


def _resolve_graph_path(path: Path) -> Path:
    if not path.exists():
        raise CrowdwatchError("there is no such file or directory. A model on the hub is named as OWNER/NAME")
    if not path.is_dir():
        if path.suffix in (".safetensors", ".json"):
            raise CrowdwatchError("name its directory, not one of its files")
        return path
    for name in ONNX_GRAPH_PATHS:
        if (path / name).exists():
            return path / name
    graph_paths = sorted(path.glob("*.onnx"))
    if len(graph_paths) > 1:
        raise CrowdwatchError(
            f"it holds {len(graph_paths)} ONNX files. Name one of them, such as {graph_paths[0].name}"
        )
    if graph_paths:
        return graph_paths[0]
    if not ((path / WEIGHTS_FILENAME).exists() and (path / CONFIG_FILENAME).exists()):
        raise CrowdwatchError(f"the directory needs an ONNX file, or {WEIGHTS_FILENAME} and {CONFIG_FILENAME}")
    if not is_supported_detr(read_json(path / CONFIG_FILENAME)):
        raise CrowdwatchError(f"only a plain DETR is read from {WEIGHTS_FILENAME}. Export this model to ONNX")
    return _get_cached_graph(path)


def _get_cached_graph(directory: Path) -> Path:
    """Return the cached graph of the weights in `directory`. One process builds it; the others block on a lock."""
    digest = hashlib.sha256()
    for source in (directory / WEIGHTS_FILENAME, directory / CONFIG_FILENAME, Path(__file__).with_name("detr.py")):
        with source.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    name = f"{digest.hexdigest()[:32]}.onnx"
    user_cache_directory = get_user_cache_directory()
    cache_directory = user_cache_directory / "crowdwatch" if user_cache_directory else None
    if not (cache_directory and (os.access(cache_directory / name, os.R_OK) or is_writable_directory(cache_directory))):
        cache_directory = ensure_temporary_cache_directory("detectors")
    graph_path = cache_directory / name
    if not graph_path.exists():
        with (cache_directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not graph_path.exists():
                _write_graph(directory, graph_path)
    return graph_path


def _write_graph(directory: Path, graph_path: Path) -> None:
    from safetensors import SafetensorError

    from edge.detection.neural.models.detr import build_detr_graph

    try:
        content = build_detr_graph(
            directory / WEIGHTS_FILENAME, read_json(directory / CONFIG_FILENAME)
        ).SerializeToString()
    except SafetensorError:
        raise CrowdwatchError(f"its {WEIGHTS_FILENAME} is corrupt or truncated. Copy it again") from None
    except (KeyError, TypeError, ValueError) as error:
        raise CrowdwatchError(f"it is not a DETR with a ResNet as published ({error!r}). Export it to ONNX") from None
    partial_path = graph_path.with_name("partial")
    try:
        with partial_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(graph_path)
    except OSError as error:
        partial_path.unlink(missing_ok=True)
        raise CrowdwatchError(f"its graph cannot be written into {graph_path.parent}: {error.strerror}") from None
