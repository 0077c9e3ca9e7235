"""The models to measure on: downloaded from Hugging Face, exported or generated once, and then kept."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.optimisers import optimise

DOWNLOADS = {
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
EXPORTS = {"ResNet-50": "microsoft/resnet-50", "ViT": "google/vit-base-patch16-224"}
TIMM = {"ResNet-18": "resnet18.a1_in1k", "MobileNetV2": "mobilenetv2_100.ra_in1k"}


def model(folder: Path, name: str) -> Path:
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(*DOWNLOADS[name]), draft)
    elif name in EXPORTS:
        _export(EXPORTS[name], draft)
    elif name in TIMM:
        _export_timm(TIMM[name], draft)
    elif name == "DistilGPT-2":
        _export_decoder(draft)
    elif name == "T5-small":
        _export_t5_encoder(draft)
    elif name.endswith(" simplified"):
        optimise("onnxsim", model(folder, name.removesuffix(" simplified")), draft)
    elif name.endswith(" faulty"):
        draft.write_bytes(_faulty(model(folder, name.replace("faulty", "simplified"))).SerializeToString())
    elif name == "2.4 GB":
        draft.write_bytes(_clamped_layers(9, 8192, folder / "2.4 GB.data").SerializeToString())
    else:
        draft.write_bytes(_clamped_layers(int(name.split()[0].replace(",", "")) // 3, 8).SerializeToString())
    return draft.replace(path)


def photo(name: str) -> Path:
    """One that comes with scikit-learn or scikit-image."""
    is_sklearn = name in ("china.jpg", "flower.jpg")
    spec = find_spec("sklearn" if is_sklearn else "skimage")
    assert spec and spec.origin
    return Path(spec.origin).parent / ("datasets/images" if is_sklearn else "data") / name


def _export(repository: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained(repository, attn_implementation="eager").eval()
    torch.onnx.export(
        network,
        (torch.zeros(1, 3, 224, 224),),
        str(path),
        dynamo=False,
        opset_version=17,
        do_constant_folding=False,
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
    )


def _export_timm(name: str, path: Path) -> None:
    import timm
    import torch

    network = timm.create_model(name, pretrained=True).eval()
    _export_traced(network, {"x": torch.zeros(2, 3, 224, 224)}, {0: "batch"}, path)


def _export_t5_encoder(path: Path) -> None:
    import torch
    from transformers import T5EncoderModel

    class Encoder(torch.nn.Module):
        network: torch.nn.Module

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.network(input_ids=ids, attention_mask=mask)[0]

    encoder, ids = Encoder(), torch.ones(2, 9, dtype=torch.int64)
    encoder.network = T5EncoderModel.from_pretrained("google-t5/t5-small")
    _export_traced(
        encoder.eval(), {"input_ids": ids, "attention_mask": ids.clone()}, {0: "batch", 1: "sequence"}, path
    )


def _export_decoder(path: Path) -> None:
    """With a key-value cache, named as Optimum names it."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Decoder(torch.nn.Module):
        network: torch.nn.Module

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, places: torch.Tensor, *past: Any) -> Any:
            cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
            found = self.network(ids, past_key_values=cache, attention_mask=mask, position_ids=places)
            return found.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    decoder, ids = Decoder(), torch.ones(2, 3, dtype=torch.int64)
    decoder.network = AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager"
    )
    parts = [f"{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
    inputs = {"input_ids": ids, "attention_mask": ids.repeat(1, 3)[:, :8], "position_ids": ids.cumsum(1) + 4}
    free = {key: {0: "batch", 1: "sequence"} for key in inputs}
    free["attention_mask"] = {0: "batch", 1: "past_sequence + sequence"}
    for part in parts:
        inputs[f"past_key_values.{part}"] = torch.zeros(2, 12, 5, 64)
        free[f"past_key_values.{part}"] = {0: "batch", 2: "past_sequence"}
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    _export_traced(decoder.eval(), inputs, {}, path, dynamic_axes=free, output_names=outputs)


def _export_traced(
    network: Any, inputs: dict[str, Any], free: dict[int, str], path: Path, **more: Any
) -> None:
    import torch

    names = {"input_names": list(inputs), "dynamic_axes": dict.fromkeys(inputs, free)} | more
    torch.onnx.export(network, tuple(inputs.values()), str(path), dynamo=False, opset_version=17, **names)


def _faulty(source: Path) -> onnx.ModelProto:
    """With the weights of its middle Conv, or else Gemm, made 5% larger."""
    faulty = onnx.load(source)
    convs, gemms = ([node for node in faulty.graph.node if node.op_type == op] for op in ("Conv", "Gemm"))
    layers = convs or gemms
    weight = next(t for t in faulty.graph.initializer if t.name == layers[len(layers) // 2].input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.05), weight.name))
    return faulty


def _clamped_layers(count: int, width: int, side_file: Path | None = None) -> onnx.ModelProto:
    """MatMul, Min and Max, `count` times over, with no node named."""
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32) * np.float32(2 / width**0.5)
    weights = [
        numpy_helper.from_array(np.array(bound, np.float32), key) for key, bound in (("hi", 1), ("lo", -1))
    ]
    nodes = []
    for i in range(count):
        weights.append(
            tensor := onnx.TensorProto(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=weight.shape)
        )
        if side_file:
            with side_file.open("ab" if i else "wb") as file:
                weight.tofile(file)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": side_file.name,
                "offset": i * weight.nbytes,
                "length": weight.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
        else:
            tensor.raw_data = weight.tobytes()
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"a{i}"]))
        nodes.append(helper.make_node("Min", [f"a{i}", "hi"], [f"b{i}"]))
        nodes.append(helper.make_node("Max", [f"b{i}", "lo"], [f"x{i + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, width]) for i in (0, count)
    )
    graph = helper.make_graph(nodes, "layers", [first], [last], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
