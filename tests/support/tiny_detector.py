"""An ONNX model with DETR's inputs and outputs, whose single box encodes the size and colour of its input."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PERSON_LOGIT = 2.0
BOX_SIZE_RATIOS = np.array([1e-4, 5e-4], np.float32)  # the box's normalised width and height per input pixel


def write_detector_model(
    path, *, logits=92, person=1, size=("w", "h"), mask=None, outputs=("logits", "pred_boxes"), **json_files
):
    """Write the model to `path`, and `json_files` next to it.

    The box's centre is the sigmoid of the mean red and blue. A second query detects a class other than `person`.
    """
    scores = np.full((1, 2, logits), -20, np.float32)
    scores[0, 0, -1] = 1
    scores[0, 1, person - 1] = 5
    scores[0, 0, person] = PERSON_LOGIT
    constants = {
        "scores": scores,
        "red_blue": np.array([0, 2]),
        "width_height": np.array([3, 2]),
        "size_ratios": BOX_SIZE_RATIOS,
        "output_shape": np.array([1, 2, 4]),
    }
    make_node = helper.make_node
    nodes = [
        make_node("ReduceMean", ["pixel_values"], ["means"], axes=[0, 2, 3], keepdims=0),
        make_node("Gather", ["means", "red_blue"], ["red_blue_means"]),
        make_node("Sigmoid", ["red_blue_means"], ["centre"]),
        make_node("Shape", ["pixel_values"], ["shape"]),
        make_node("Gather", ["shape", "width_height"], ["input_size"]),
        make_node("Cast", ["input_size"], ["input_size_px"], to=TensorProto.FLOAT),
        make_node("Mul", ["input_size_px", "size_ratios"], ["box_size"]),
        make_node("Concat", ["centre", "box_size"], ["box"], axis=0),
        make_node("Expand", ["box", "output_shape"], [outputs[1]]),
        make_node("Identity", ["scores"], [outputs[0]]),
    ]
    make_value_info = helper.make_tensor_value_info
    inputs = [make_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, *size[::-1]])]
    if mask:
        inputs.append(make_value_info("pixel_mask", TensorProto.INT64, mask))
    graph_outputs = [make_value_info(name, TensorProto.FLOAT, [1, 2, None]) for name in outputs]
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "tiny", inputs, graph_outputs, initializers)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    for name, content in json_files.items():
        (path.parent / f"{name}.json").write_text(json.dumps(content))
    return path
