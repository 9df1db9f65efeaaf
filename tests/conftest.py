import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

MARKERS_BY_FIXTURE = {"browser": "browser", "data": "recordings", "program": "slow", "detr": "slow"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture_name in MARKERS_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKERS_BY_FIXTURE[fixture_name])


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        skip_missing_dependency("root, to create network namespaces")


def skip_missing_dependency(description):
    """Skip the test for the dependency `description`. In CI, where everything is installed, fail instead."""
    if os.environ.get("CI"):
        pytest.fail(f"needs {description}")
    pytest.skip(f"needs {description}")


@pytest.fixture(scope="session")
def data():
    """The directory of real recordings next to the checkout."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        skip_missing_dependency("the recordings in ../shared/data")
    return SHARED_DIRECTORY / "data"


@pytest.fixture(scope="session")
def program():
    """A function that returns the path of an executable on PATH, or skips the test."""

    def find_executable(name):
        path = shutil.which(name)
        if path is None:
            skip_missing_dependency(f"the program {name}")
        return path

    return find_executable


@pytest.fixture(scope="session")
def detr():
    """The Hugging Face model id of a real detector. Tests never download it: `.ci/run` does."""
    model_id = "facebook/detr-resnet-50"
    if not find_spec("huggingface_hub") or not find_spec("onnxruntime"):
        skip_missing_dependency("the extra [detector]")
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(model_id, "model.safetensors"), str):
        skip_missing_dependency(f"the model {model_id}, which its first use with --detector downloads")
    return model_id
