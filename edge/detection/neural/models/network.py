"""Runs a detector with DETR's outputs in ONNX Runtime, and returns its person detections."""

import os
import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.geometry.arrays import ByteArray, FloatArray
from common.runtime.errors import CrowdwatchError
from edge.detection.neural.models.files import CONFIG_FILENAME, PREPROCESSOR_FILENAME

INPUT_PIXEL_COUNT = 640 * 480  # of a resized image, unless the model has a fixed size; inference time grows with it
# Of red, green and blue in ImageNet.
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
MIN_SCORE = 0.3  # detections with a lower score are discarded
TEST_INPUT_SIZE = 640, 640  # a size that every such model accepts
OUTPUT_NAMES = ["logits", "pred_boxes"]
DTYPE_BY_TENSOR_TYPE = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(bool)": np.bool_,
}
# Named one by one, because ONNX Runtime also offers providers that send their input to a server.
GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")
# For a model without labels, by its logit count: the person class, and the class count.
DEFAULT_CLASSES_BY_LOGIT_COUNT = {92: (1, 91), 91: (1, 91), 81: (0, 80), 80: (0, 80), 2: (0, 1), 1: (0, 1)}
RT_DETR_LOGITS = 80
RT_DETR_PREPROCESSOR = {"do_normalize": False, "size": {"width": 640, "height": 640}}  # D-FINE's too
PERSON_LABELS = ("person", "pedestrian", "people", "human")


class DetectionNetwork:
    """A thread-safe session for the ONNX file at `graph_path`.

    `config` and `preprocessor` are the contents of the model's config.json and preprocessor_config.json.
    """

    def __init__(self, graph_path: Path, config: dict[str, Any], preprocessor: dict[str, Any]) -> None:
        self._session = _create_session(graph_path)
        self._inputs = {node.name: node for node in self._session.get_inputs()}
        output_names = [node.name for node in self._session.get_outputs()]
        if (
            self._inputs.keys() - {"pixel_mask"} != {"pixel_values"}
            or len(self._inputs["pixel_values"].shape) != 4
            or not set(OUTPUT_NAMES) <= set(output_names)
        ):
            raise CrowdwatchError(
                f"it takes {', '.join(self._inputs)} and gives {', '.join(output_names[:5])}, "
                "but a model like DETR takes images as pixel_values and gives logits and pred_boxes"
            )
        self._configure_preprocessing(preprocessor)
        width, height = self._input_size or TEST_INPUT_SIZE
        logit_count = self._run_session(np.zeros((1, 3, height, width), np.float32))[0].shape[1]
        self._person_class, class_count = _resolve_classes(config, logit_count)
        self._has_no_object_class = logit_count > class_count
        if not preprocessor and logit_count == RT_DETR_LOGITS:
            self._configure_preprocessing(RT_DETR_PREPROCESSOR)

    @property
    def device(self) -> str:
        return "GPU" if self._session.get_providers()[0] in GPU_PROVIDERS else "CPU"

    def detect_people(self, image: ByteArray) -> FloatArray:
        """Return, for each person in the BGR `image`, left, top, right and bottom as fractions of it, and a score."""
        height, width = image.shape[:2]
        scale = np.sqrt(INPUT_PIXEL_COUNT / (height * width))
        size = self._input_size or (round(scale * width), round(scale * height))
        is_downscaled = (size[0] * size[1] < width * height) if self._input_size else (scale < 1)
        resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_downscaled else cv2.INTER_LINEAR)
        pixel_values = (resized[..., ::-1].astype(np.float32) / self._full_scale - self._mean) / self._std
        logits, boxes = self._run_session(pixel_values.transpose(2, 0, 1)[None])
        if self._has_no_object_class:
            exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
            scores = exponentials[:, self._person_class] / exponentials.sum(axis=1)
        else:
            scores = (
                1 + np.tanh(logits[:, self._person_class] / 2)
            ) / 2  # The sigmoid, in a form that cannot overflow.
        centres, half_sizes = boxes[:, :2], boxes[:, 2:] / 2
        detections = np.column_stack([centres - half_sizes, centres + half_sizes, scores])
        return np.asarray(detections[(scores >= MIN_SCORE) & np.isfinite(detections).all(axis=1)], float)

    def _configure_preprocessing(self, preprocessor: dict[str, Any]) -> None:
        """Set the input size and normalisation from `preprocessor`. A size fixed in the graph takes precedence."""
        configured_size = preprocessor.get("size")
        sizes = [self._inputs["pixel_values"].shape[:1:-1]]
        if isinstance(configured_size, dict):
            sizes.append([configured_size.get("width"), configured_size.get("height")])
        self._input_size = next(
            ((w, h) for w, h in sizes if all(isinstance(side, int) and side > 0 for side in (w, h))), None
        )
        try:
            self._full_scale = 255 if preprocessor.get("do_rescale", True) else 1
            mean = preprocessor.get("image_mean", IMAGENET_MEAN)
            std = preprocessor.get("image_std", IMAGENET_STD)
            if not preprocessor.get("do_normalize", True):
                mean, std = 0, 1
            self._mean = np.full(3, mean, np.float32)
            self._std = np.full(3, std, np.float32)
            is_valid = bool(np.isfinite(self._mean).all() and (self._std > 0).all())
        except TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise CrowdwatchError(f"image_mean and image_std in its {PREPROCESSOR_FILENAME} must be three numbers each")

    def _run_session(self, pixel_values: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        feeds = {"pixel_values": pixel_values}
        try:
            if mask := self._inputs.get("pixel_mask"):
                sides = zip(mask.shape, (1, *pixel_values.shape[2:]), strict=True)
                feeds["pixel_mask"] = np.ones([fixed if isinstance(fixed, int) else side for fixed, side in sides])
            feeds = {
                name: array.astype(DTYPE_BY_TENSOR_TYPE.get(self._inputs[name].type)) for name, array in feeds.items()
            }
            logits, boxes = self._session.run(OUTPUT_NAMES, feeds)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            size = f"{pixel_values.shape[3]}x{pixel_values.shape[2]}"
            raise CrowdwatchError(f"the model fails on an image of {size} ({_format_runtime_error(error)})") from None
        if logits.ndim != 3 or boxes.shape != (1, logits.shape[1], 4):
            raise CrowdwatchError(f"its logits are {logits.shape} and its pred_boxes {boxes.shape}, unlike DETR's")
        return logits[0].astype(np.float32), boxes[0].astype(np.float32)


def _create_session(graph_path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to Microsoft, unless it finds this as it starts.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the calling program has imported it already.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # More would cost more processor time in all, and might change the results.
    options.log_severity_level = 4  # Errors are raised; they need not be printed too.
    gpu_providers = [provider for provider in GPU_PROVIDERS if provider in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(graph_path, options, providers=[*gpu_providers, "CPUExecutionProvider"])
    except Exception as error:
        raise CrowdwatchError(f"ONNX Runtime cannot load {graph_path} ({_format_runtime_error(error)})") from None


def _resolve_classes(config: dict[str, Any], logit_count: int) -> tuple[int, int]:
    """Return the person class, and the class count without any "no object" class, for `config` and `logit_count`."""
    if not (labels := config.get("id2label")):
        if logit_count not in DEFAULT_CLASSES_BY_LOGIT_COUNT:
            raise CrowdwatchError(
                f"it has {logit_count} classes. Put a {CONFIG_FILENAME} beside it, with person in id2label"
            )
        return DEFAULT_CLASSES_BY_LOGIT_COUNT[logit_count]
    if not (isinstance(labels, dict) and all(key.isdecimal() for key in labels)):
        raise CrowdwatchError(f"id2label in its {CONFIG_FILENAME} must give each class's name by its number")
    class_count = max(map(int, labels)) + 1
    if logit_count - class_count not in (0, 1):
        raise CrowdwatchError(f"it has {logit_count} classes, but the {CONFIG_FILENAME} beside it names {class_count}")
    person_classes = [int(key) for key, label in labels.items() if str(label).lower() in PERSON_LABELS]
    if not person_classes:
        raise CrowdwatchError(f"no class is called person in the id2label of its {CONFIG_FILENAME}")
    return min(person_classes), class_count


def _format_runtime_error(error: Exception) -> str:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", str(error))
    return " ".join(text.split())[:200].rstrip(".")
