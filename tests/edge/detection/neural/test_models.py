"""Models are resolved, configured from their files, and rejected with a one-line error if invalid."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from common.config.model_names import is_hub_model_name, resolve_model_name
from common.config.site import load_site
from common.runtime.errors import CrowdwatchError
from edge.detection.neural.models import loading
from edge.detection.neural.models.loading import load_network
from edge.sources.video import read_video
from tests.support.inputs import run_crowdwatch
from tests.support.tiny_detector import BOX_SIZE_RATIOS, PERSON_LOGIT, write_detector_model

RED, BLUE = 0.8, 0.2
IMAGE = np.full((360, 640, 3), (255 * BLUE, 0, 255 * RED), np.uint8)
IMAGENET_COLOURS, RAW_COLOURS = ((RED - 0.485) / 0.229, (BLUE - 0.406) / 0.225), (RED, BLUE)
SOFTMAX_SCORE, SIGMOID_SCORE = expit(PERSON_LOGIT - 1), expit(PERSON_LOGIT)
THREE_CLASS_CONFIG = {"id2label": {"0": "bag", "1": "Person", "2": "dog"}}
DETR_CONFIG = {"model_type": "detr", "d_model": 256, "encoder_attention_heads": 8}
LOAD_SCRIPT = "import sys; from edge.detection.neural.models.loading import load_network; load_network(sys.argv[1])"


@pytest.mark.parametrize(
    ("options", "size", "colours", "score"),
    [
        ({}, (739, 416), IMAGENET_COLOURS, SOFTMAX_SCORE),
        ({"mask": ["batch", 64, 64]}, (739, 416), IMAGENET_COLOURS, SOFTMAX_SCORE),
        ({"mask": ["batch", "h", "w"], "size": (320, 256)}, (320, 256), IMAGENET_COLOURS, SOFTMAX_SCORE),
        ({"logits": 91}, (739, 416), IMAGENET_COLOURS, SIGMOID_SCORE),
        ({"logits": 80, "person": 0}, (640, 640), RAW_COLOURS, SIGMOID_SCORE),
        ({"logits": 4, "config": THREE_CLASS_CONFIG}, (739, 416), IMAGENET_COLOURS, SOFTMAX_SCORE),
        ({"logits": 3, "config": THREE_CLASS_CONFIG}, (739, 416), IMAGENET_COLOURS, SIGMOID_SCORE),
        (
            {"preprocessor_config": {"do_normalize": False, "size": {"width": 512, "height": 384}}},
            (512, 384),
            RAW_COLOURS,
            SOFTMAX_SCORE,
        ),
        (
            {"preprocessor_config": {"image_mean": 0.5, "image_std": [0.5] * 3, "size": {"shortest_edge": 800}}},
            (739, 416),
            (0.6, -0.6),
            SOFTMAX_SCORE,
        ),
    ],
)
def test_input_size_normalisation_and_scores_follow_export_format(tmp_path, options, size, colours, score):
    (detections,) = load_network(write_detector_model(tmp_path / "tiny.onnx", **options)).detect_people(IMAGE)
    assert (detections[2:4] - detections[:2]) / BOX_SIZE_RATIOS == pytest.approx(size, abs=0.1)
    assert (detections[:2] + detections[2:4]) / 2 == pytest.approx(expit(colours), abs=0.002)
    assert detections[4] == pytest.approx(score, abs=0.001)


def test_directory_in_hub_layout_is_loaded(tmp_path):
    graph = write_detector_model(tmp_path / "onnx/model.onnx", logits=3)
    (tmp_path / "config.json").write_text(json.dumps(THREE_CLASS_CONFIG))
    assert (
        load_network(tmp_path).detect_people(IMAGE).tolist() == load_network(graph).detect_people(IMAGE).tolist() != []
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"outputs": ("scores_out", "boxes")}, "gives scores_out, boxes, but a model like DETR"),
        ({"logits": 7}, "it has 7 classes. Put a config.json"),
        ({"config": THREE_CLASS_CONFIG}, "it has 92 classes, but the config.json beside it names 3"),
        ({"logits": 2, "config": {"id2label": {"0": "table"}}}, "no class is called person"),
        ({"config": {"id2label": ["person"]}}, "each class's name by its number"),
        ({"config": []}, "config.json is not a JSON object"),
        ({"preprocessor_config": {"image_std": [1, 2]}}, "three numbers each"),
        ({"preprocessor_config": {"image_std": 0}}, "three numbers each"),
        ({"mask": [1, 5]}, "fails on an image of 640x640"),
    ],
)
def test_incompatible_model_is_rejected(tmp_path, options, expected_message):
    with pytest.raises(CrowdwatchError, match=expected_message) as error_info:
        load_network(write_detector_model(tmp_path / "tiny.onnx", **options))
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(
    ("files", "model_name", "expected_message"),
    [
        ({}, "gone.onnx", "no such file or directory"),
        ({}, "", "needs an ONNX file, or model.safetensors and config.json"),
        ({"a.onnx": "text"}, "a.onnx", "cannot load"),
        ({"a.onnx": ""}, "", "cannot load"),
        ({"a.onnx": "", "b.onnx": ""}, "", "holds 2 ONNX files"),
        ({"model.safetensors": ""}, "model.safetensors", "name its directory"),
        ({"model.safetensors": "", "config.json": '{"model_type": "yolos"}'}, "", "Export this model to ONNX"),
        ({"model.safetensors": "cut", "config.json": json.dumps(DETR_CONFIG)}, "", "corrupt or truncated"),
        (
            {"model.safetensors": "\2\0\0\0\0\0\0\0{}", "config.json": json.dumps(DETR_CONFIG)},
            "",
            "not a DETR with a ResNet",
        ),
    ],
)
def test_invalid_files_are_rejected_with_one_line_error(
    tmp_path, monkeypatch, capfd, files, model_name, expected_message
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(CrowdwatchError, match=expected_message) as error_info:
        load_network(tmp_path / model_name)
    assert "\n" not in str(error_info.value)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.glob("cache/*/*.onnx"))


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CrowdwatchError, match=r"needs onnxruntime.*pip install '\.\[detector\]'"):
        load_network("owner/name")


@pytest.mark.slow
def test_detector_packages_are_imported_lazily():
    modules = "crowdwatch.commands.analyze, crowdwatch.cluster.node, crowdwatch.commands.check, edge.runners.actors"
    code = f"import sys, {modules}; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "edge.detection.neural.models.loading" in imported
    assert not imported & set(loading.DETECTOR_EXTRA_PACKAGES)


def test_path_is_never_resolved_as_hub_name(tmp_path):
    (tmp_path / "models").mkdir()
    paths = ["detr", "./a/b", "../b", "/a/b", "~/b", "~nobody-here/b", "a/b/c", "a/b/", "a/b.ONNX", "models/typo"]
    assert [path for path in [*paths, Path("a/b")] if is_hub_model_name(resolve_model_name(path, tmp_path))] == []
    assert resolve_model_name("PekingU/rtdetr_v2.r18", tmp_path) == "PekingU/rtdetr_v2.r18"


@given(st.text("ab./~- ", min_size=1, max_size=8))
def test_name_resolution_is_idempotent_across_directories(text):
    name = resolve_model_name(text, Path("/site"))
    assert resolve_model_name(name, Path("/elsewhere")) == name


def test_model_path_is_relative_to_site_file_and_camera_can_opt_out(tmp_path):
    (tmp_path / "site.toml").write_text('detector = "tiny.onnx"\n[cameras.a]\n[cameras.b]\nuse_detector = false')
    site = load_site(tmp_path / "site.toml")
    assert [site.get_detector_name(name) for name in "ab"] == [str(tmp_path / "tiny.onnx"), None]
    assert site.with_detector("owner/name").get_detector_name("a") == "owner/name"


@contextmanager
def serve_mock_hub(files, *, error_code="EntryNotFound"):
    """Serve `files` as a model hub on loopback. Yield its address, and a list that records each request's headers."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.headers)
            content = files.get(self.path.split("/", 5)[-1])
            self.send_response(404 if content is None else 200)
            self.send_header("X-Repo-Commit", "1" * 40)
            if content:
                self.send_header("ETag", sha256(content).hexdigest())
            else:
                self.send_header("X-Error-Code", error_code)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def make_hub_environment(address, directory):
    return os.environ | {"HF_ENDPOINT": address, "HF_HOME": str(directory / "hub"), "no_proxy": "*"}


def test_hub_model_is_downloaded_once_without_telemetry(tmp_path):
    graph = write_detector_model(tmp_path / "tiny.onnx", logits=3).read_bytes()
    with serve_mock_hub({"config.json": json.dumps(THREE_CLASS_CONFIG).encode(), "onnx/model.onnx": graph}) as (
        address,
        requests,
    ):
        environment = make_hub_environment(address, tmp_path) | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        environment.pop("ORT_DISABLE_TELEMETRY", None)
        subprocess.run([sys.executable, "-c", LOAD_SCRIPT, "owner/tiny"], env=environment, check=True)
        request_count = len(requests)
        subprocess.run([sys.executable, "-c", LOAD_SCRIPT, "owner/tiny"], env=environment, check=True)
        assert len(requests) == request_count > 0
    assert not (tmp_path / "cache").exists()  # With its telemetry on, ONNX Runtime keeps a device's id there.


@pytest.mark.parametrize(
    ("error_code", "expected_message"),
    [("RepoNotFound", "no such public model"), ("EntryNotFound", "it needs a config.json")],
)
def test_missing_hub_model_gives_one_line_error_before_any_output(tmp_path, error_code, expected_message):
    with serve_mock_hub({}, error_code=error_code) as (address, _):
        process = run_crowdwatch(
            "analyze",
            "a.mp4",
            "--out",
            tmp_path / "out",
            "--detector",
            "a/b",
            env=make_hub_environment(address, tmp_path),
        )
    (line,) = process.stderr.splitlines()
    assert (process.returncode, expected_message in line, (tmp_path / "out").exists()) == (1, True, False)


@pytest.mark.long
def test_unreachable_hub_gives_one_line_error(tmp_path):
    with serve_mock_hub({}) as (address, _):
        environment = make_hub_environment(address, tmp_path)
    process = run_crowdwatch("analyze", "a.mp4", "--out", tmp_path / "out", "--detector", "a/b", env=environment)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert "could not be downloaded" in line and "refused" in line


def test_graph_is_built_once_per_content_with_unwritable_user_cache(tmp_path, monkeypatch):
    import onnx

    built_weights = []
    graph = onnx.load(write_detector_model(tmp_path / "tiny.onnx"))

    def build_fake_graph(weights_path, _config):
        built_weights.append(weights_path.read_text())
        return graph

    monkeypatch.setattr("edge.detection.neural.models.detr.build_detr_graph", build_fake_graph)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "tiny.onnx"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name, weights in {"a": "first", "copy": "first", "b": "second"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(weights)
        (tmp_path / name / "config.json").write_text(json.dumps(DETR_CONFIG))
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(load_network, [tmp_path / name for name in ("a", "copy", "b")] * 2))
    assert sorted(built_weights) == ["first", "second"]
    assert len(list(tmp_path.glob("crowdwatch-detectors-*/*.onnx"))) == 2


def test_detr_detects_pedestrians_deterministically_across_threads(detr, data):
    image = next(read_video(data / "cameras/rundle.mp4", fps=None)).to_bgr_image()
    with ThreadPoolExecutor(2) as executor:
        detections, repeated_detections = executor.map(load_network(detr).detect_people, [image] * 2)
    assert detections.tolist() == repeated_detections.tolist()
    ground_truth = np.loadtxt(data / "cameras/rundle.gt.txt", delimiter=",")
    left, top, width, height = ground_truth[ground_truth[:, 0] == 1, 2:6].T
    centres = (detections[:, :2] + detections[:, 2:4]) / 2 * image.shape[1::-1]
    relative_errors = (
        np.hypot(centres[:, :1] - left - width / 2, centres[:, 1:] - top - height / 2).min(axis=0) / height
    )
    assert np.median(relative_errors) < 0.1
