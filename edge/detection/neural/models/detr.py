"""Builds the ONNX graph of DETR (Carion et al., 2020) from the weights that model hubs publish, without PyTorch."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

OPSET, IR_VERSION = 17, 8
BACKBONE = "model.backbone.conv_encoder.model"
NORM_EPSILON = 1e-5
TEMPERATURE = 10_000.0  # of the sinusoidal position encoding


def build_detr_graph(weights: Path, config: dict[str, Any]) -> onnx.ModelProto:
    """Return a graph from `pixel_values` of any size to `logits` and `pred_boxes`.

    `weights` is the path of a safetensors file, and `config` the content of the model's config.json.
    """
    graph = _GraphBuilder(load_file(weights), config)
    features = graph.add_convolution(graph.add_resnet("pixel_values"), "model.input_projection")
    memory = graph.flatten_to_sequence(features)
    position_encoding = graph.flatten_to_sequence(graph.add_position_encoding(features))
    for layer in (f"model.encoder.layers.{index}" for index in range(config["encoder_layers"])):
        memory_keys = graph.add_node("Add", memory, position_encoding)
        memory = graph.add_feed_forward(
            graph.add_attention(memory, memory_keys, memory_keys, memory, f"{layer}.self_attn"), layer
        )

    queries = graph.weights["model.query_position_embeddings.weight"][None]
    memory_keys = graph.add_node("Add", memory, position_encoding)
    state = graph.add_constant(np.zeros_like(queries))
    for layer in (f"model.decoder.layers.{index}" for index in range(config["decoder_layers"])):
        decoder_queries = graph.add_node("Add", state, queries)
        state = graph.add_attention(state, decoder_queries, decoder_queries, state, f"{layer}.self_attn")
        state = graph.add_attention(
            state, graph.add_node("Add", state, queries), memory_keys, memory, f"{layer}.encoder_attn"
        )
        state = graph.add_feed_forward(state, layer)
    state = boxes = graph.add_layer_norm(state, "model.decoder.layernorm")
    for index, activation in enumerate(("Relu", "Relu", "Sigmoid")):
        boxes = graph.add_node(activation, graph.add_linear(boxes, f"bbox_predictor.layers.{index}"))
    return graph.build_model({"logits": graph.add_linear(state, "class_labels_classifier"), "pred_boxes": boxes})


class _GraphBuilder:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> None:
        self.weights = weights
        self._model_dimension = config["d_model"]
        self._head_count = config["encoder_attention_heads"]
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def add_node(self, op_type: str, *inputs: object, **attributes: Any) -> str:
        names = [node_input if isinstance(node_input, str) else self.add_constant(node_input) for node_input in inputs]
        output_name = f"{op_type}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, names, [output_name], **attributes))
        return output_name

    def add_convolution(self, x: str, name: str, batch_norm_name: str | None = None, stride: int = 1) -> str:
        """Add the convolution `name`. The batch normalisation `batch_norm_name` is folded into its weights."""
        kernel = self.weights[f"{name}.weight"]
        bias = self.weights.get(f"{name}.bias")
        if batch_norm_name:
            scale = self.weights[f"{batch_norm_name}.weight"] / np.sqrt(
                self.weights[f"{batch_norm_name}.running_var"] + NORM_EPSILON
            )
            kernel = kernel * scale[:, None, None, None]
            bias = self.weights[f"{batch_norm_name}.bias"] - scale * self.weights[f"{batch_norm_name}.running_mean"]
        return self.add_node("Conv", x, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    def add_resnet(self, x: str) -> str:
        x = self.add_node("Relu", self.add_convolution(x, f"{BACKBONE}.conv1", f"{BACKBONE}.bn1", stride=2))
        x = self.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            index = 0
            while f"{BACKBONE}.layer{stage}.{index}.conv1.weight" in self.weights:
                block = f"{BACKBONE}.layer{stage}.{index}"
                stride = 2 if stage > 1 and index == 0 else 1
                y = self.add_node("Relu", self.add_convolution(x, f"{block}.conv1", f"{block}.bn1"))
                y = self.add_node("Relu", self.add_convolution(y, f"{block}.conv2", f"{block}.bn2", stride))
                if index == 0:
                    x = self.add_convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
                x = self.add_node(
                    "Relu", self.add_node("Add", self.add_convolution(y, f"{block}.conv3", f"{block}.bn3"), x)
                )
                index += 1
        return x

    def add_position_encoding(self, features: str) -> str:
        """Return sines and cosines of each feature's row, and then of its column."""
        half_dimension = self._model_dimension // 2
        frequencies = (2 * math.pi / TEMPERATURE ** (np.arange(half_dimension) // 2 * 2 / half_dimension)).reshape(
            1, half_dimension, 1, 1
        )
        phases = (np.arange(half_dimension) % 2 * math.pi / 2).reshape(1, half_dimension, 1, 1)
        ones = self.add_node("Expand", np.ones((1, 1, 1, 1)), self.add_node("Shape", features, start=2))
        encodings = []
        for axis in (2, 3):
            normalized_position = self.add_node(
                "Div", self.add_node("CumSum", ones, axis), self.add_node("ReduceSum", ones, [axis])
            )
            encodings.append(
                self.add_node(
                    "Sin", self.add_node("Add", self.add_node("Mul", normalized_position, frequencies), phases)
                )
            )
        return self.add_node("Concat", *encodings, axis=1)

    def flatten_to_sequence(self, features: str) -> str:
        return self.add_node(
            "Transpose", self.add_node("Reshape", features, [1, self._model_dimension, -1]), perm=[0, 2, 1]
        )

    def add_linear(self, x: str, name: str) -> str:
        return self.add_node(
            "Add", self.add_node("MatMul", x, self.weights[f"{name}.weight"].T), self.weights[f"{name}.bias"]
        )

    def add_layer_norm(self, x: str, name: str) -> str:
        return self.add_node("LayerNormalization", x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def add_attention(self, x: str, queries: str, keys: str, values: str, name: str) -> str:
        head_dimension = self._model_dimension // self._head_count

        def project_heads(sequence: str, part: str, order: list[int]) -> str:
            split = self.add_node(
                "Reshape", self.add_linear(sequence, f"{name}.{part}_proj"), [1, -1, self._head_count, head_dimension]
            )
            return self.add_node("Transpose", split, perm=order)

        scaled = self.add_node("Mul", project_heads(queries, "q", [0, 2, 1, 3]), head_dimension**-0.5)
        attention = self.add_node(
            "Softmax", self.add_node("MatMul", scaled, project_heads(keys, "k", [0, 2, 3, 1])), axis=-1
        )
        head_outputs = self.add_node("MatMul", attention, project_heads(values, "v", [0, 2, 1, 3]))
        mixed = self.add_node("Transpose", head_outputs, perm=[0, 2, 1, 3])
        result = self.add_linear(self.add_node("Reshape", mixed, [1, -1, self._model_dimension]), f"{name}.out_proj")
        return self.add_layer_norm(self.add_node("Add", x, result), f"{name}_layer_norm")

    def add_feed_forward(self, x: str, layer: str) -> str:
        result = self.add_linear(self.add_node("Relu", self.add_linear(x, f"{layer}.fc1")), f"{layer}.fc2")
        return self.add_layer_norm(self.add_node("Add", x, result), f"{layer}.final_layer_norm")

    def build_model(self, node_by_output_name: dict[str, str]) -> onnx.ModelProto:
        nodes = self._nodes + [
            helper.make_node("Identity", [result], [name]) for name, result in node_by_output_name.items()
        ]
        image_input = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, [1, 3, "height", "width"])
        outputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, None]) for name in node_by_output_name
        ]
        graph = helper.make_graph(nodes, "detr", [image_input], outputs, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
