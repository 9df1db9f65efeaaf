import os
import shutil

import pytest

from common.runtime.errors import CrowdwatchError
from crowdwatch.cluster import data_directory


def test_lock_is_exclusive_and_a_copied_directory_does_not_affect_the_original(tmp_path):
    original_environment = dict(os.environ)
    with (
        data_directory.lock_data_directory(tmp_path / "a"),
        data_directory.create_service_home_directory(tmp_path / "a", token="t", is_distributed=False) as home_directory,
    ):
        with (
            pytest.raises(CrowdwatchError, match="already running"),
            data_directory.lock_data_directory(tmp_path / "a"),
        ):
            pass
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        with data_directory.lock_data_directory(tmp_path / "b"):
            assert (
                data_directory.find_home_directory(tmp_path / "a"),
                data_directory.find_home_directory(tmp_path / "b"),
            ) == (home_directory, None)
        data_directory.clean_up_home_directory(home_directory)
    assert not home_directory.exists()
    assert (tmp_path / "a" / data_directory.LOCK_FILE_NAME).exists()
    assert dict(os.environ) == original_environment
