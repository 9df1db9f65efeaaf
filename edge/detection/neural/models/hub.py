"""Finds a model in the cache of the Hugging Face hub's client, and downloads it if it is not there."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from edge.detection.neural.models.files import (
    CONFIG_FILENAME,
    ONNX_GRAPH_PATHS,
    PREPROCESSOR_FILENAME,
    WEIGHTS_FILENAME,
    is_supported_detr,
    read_json,
)

MAX_METADATA_TIMEOUT_S = 3600  # Some environments set decades to mean "none", which a socket refuses as too large.


def fetch_model(name: str) -> Path:
    """Return the directory of the model `name`. A cached model causes no request to the hub."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # The client reads this while it is imported.
    from huggingface_hub import constants, try_to_load_from_cache
    from huggingface_hub.errors import RepositoryNotFoundError

    constants.HF_HUB_DISABLE_TELEMETRY = True  # In case the calling program has imported it already.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_METADATA_TIMEOUT_S)
    try:
        config_path = try_to_load_from_cache(name, CONFIG_FILENAME)
        model_paths = [try_to_load_from_cache(name, filename) for filename in (WEIGHTS_FILENAME, *ONNX_GRAPH_PATHS)]
        if isinstance(config_path, str) and any(isinstance(path, str) for path in model_paths):
            return Path(config_path).parent
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It would report every retry.
        return _download_model(name)
    except CrowdwatchError:
        raise
    except RepositoryNotFoundError:
        raise CrowdwatchError("the model hub has no such public model, and there is no such directory") from None
    except Exception as error:  # The client propagates the errors of its HTTP library and of the disk.
        cause = error.__cause__ or error
        first_line = str(cause).strip().partition("\n")[0]
        reason = first_line.partition(" for url")[0][:200].rstrip(".")
        raise CrowdwatchError(
            f"it could not be downloaded into {constants.HF_HUB_CACHE} ({reason or type(cause).__name__}). "
            "Without the internet, copy the model to this machine and name its directory"
        ) from None


def _download_model(name: str) -> Path:
    """Download the model `name`. The weights come last, so a cached model that has them is complete."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def download_file(filename: str) -> Path | None:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(name, filename))
        return None

    if config_path := download_file(CONFIG_FILENAME):
        download_file(PREPROCESSOR_FILENAME)
        is_detr = is_supported_detr(read_json(config_path))
        candidates = (WEIGHTS_FILENAME, *ONNX_GRAPH_PATHS) if is_detr else ONNX_GRAPH_PATHS
        if any(download_file(filename) for filename in candidates):
            return config_path.parent
    raise CrowdwatchError(
        f"on the hub it needs a {CONFIG_FILENAME}, and either {ONNX_GRAPH_PATHS[0]} or the {WEIGHTS_FILENAME} of a DETR"
    )
