"""Machines of one site may run different patch releases of Python."""

import os
import site
import subprocess
import sys
import time
from pathlib import Path

import pytest

from crowdwatch.synthetic import write_video
from tests.support.network import HOST_ADDRESSES, NamespaceNetwork
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import wait_until
from tests.support.video import make_concourse_scene

pytestmark = [pytest.mark.long, pytest.mark.ray, pytest.mark.root]
ROOT = Path(__file__).parents[2]


def test_a_node_with_another_python_patch_release_runs_its_camera(program, tmp_path):
    program("ip")
    other_python = program("python3.14.0")
    other_version = subprocess.check_output([other_python, "--version"], text=True).split()[1]
    assert other_version != sys.version.split()[0]
    write_video(make_concourse_scene(10), tmp_path / "hall.mp4")
    site_file = SiteClient(tmp_path, '[cameras.hall]\nnode = "north"\nsource = "hall.mp4"\nloop = true')
    site_file.run_site_command("keys", "--out", tmp_path / "key")
    join_options = "--join", HOST_ADDRESSES["head"], "--key", tmp_path / "key", "--data-dir", tmp_path / "north"
    import_path = os.pathsep.join([str(ROOT), *site.getsitepackages()])
    with (
        NamespaceNetwork() as network,
        CommandProcess(
            "coordinator",
            site_file.path,
            "--address",
            HOST_ADDRESSES["head"],
            prefix=network.get_command_prefix("head"),
        ) as head,
        CommandProcess(
            "node",
            "north",
            *join_options,
            prefix=[*network.get_command_prefix("north"), other_python],
            PYTHONPATH=import_path,
        ),
    ):
        head.wait_for_output("Console")
        start_s = time.time()
        wait_until(lambda: site_file.has_observations_since(start_s, "hall"), 240, "a batch from the node")
