from pathlib import Path

import pytest

from common.config.site import load_site
from common.runtime.errors import CrowdwatchError
from crowdwatch.cluster.head import load_live_site
from tests.support.servers import PASSWORD_MARKER

CONFIGS_DIRECTORY = Path(__file__).parents[3] / "configs"


def load_site_text(directory, text):
    (directory / "site.toml").write_text(text, encoding="utf-8")
    return load_live_site(directory / "site.toml")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            f"[cameras.a]\nsorce = 'rtsp://u:{PASSWORD_MARKER}@h'",
            "cameras.a: unknown key 'sorce'; did you mean 'source'?",
        ),
        ("[Cameras.a]\nsource = 'a.mp4'", "did you mean 'cameras'?"),
        ("[cameras.a]\nsource = 'a.mp4'\nfloors.standing_s = -1", "cameras.a.floors.standing_s: .* greater than 0"),
        ("[cameras.a]\nsource = 'a.mp4'\nfloors.exempt = ['stand']", "cameras.a.floors.exempt.0: .*'standing'"),
        (f"[cameras.a]\nsource = ['{PASSWORD_MARKER}']", "cameras.a.source"),
        (f"[cameras.a]\nsource = rtsp://u:{PASSWORD_MARKER}@h", "not valid TOML.*line 2"),
        ("[cameras.a]\nnode = 'n'", "cameras.a.source is missing"),
        ("[cameras.a]\nsource = 'rtsp://u:${NOT_SET}@h'", "cameras.a.source needs the environment variable NOT_SET"),
        ("data_dir = 'data'", "has no cameras"),
        ("console.address = '192.0.2.1'", "needs users, a certificate and its key"),
        (f"mqtt.url = 'tcp://u:{PASSWORD_MARKER}@h'\n[cameras.a]\nsource = 'a.mp4'", "mqtt.url must look like"),
    ],
)
def test_error_names_key_and_omits_password(tmp_path, text, expected_message):
    with pytest.raises(CrowdwatchError, match=expected_message) as error_info:
        load_site_text(tmp_path, text)
    assert PASSWORD_MARKER not in str(error_info.value)


def test_camera_inherits_thresholds_and_defaults_and_paths_are_relative_to_site_file(tmp_path):
    site = load_site_text(
        tmp_path,
        "\ufefffloors = { standing_s = 40, running_mps = 3 }\r\n"
        "[defaults]\nbackground = 'mog2'\nfloors.loitering_s = 90\n"
        "[cameras.a]\nsource = 'a.mp4'\nfloors.standing_s = 50",
    )
    camera = site.get_camera_settings("a")
    assert (camera.floors.standing_s, camera.floors.loitering_s, camera.floors.running_mps) == (50, 90, 3)
    assert (camera.background, camera.source.get_secret_value()) == ("mog2", str(tmp_path / "a.mp4"))
    assert site.data_dir == tmp_path / "data"
    assert "a.mp4" not in repr(site)


def test_example_site_files_load():
    assert {path.name: len(load_site(path).cameras) for path in CONFIGS_DIRECTORY.glob("*.toml")} == {
        "small.toml": 1,
        "stadium.toml": 6,
    }
