"""The models to measure on: downloaded from Hugging Face, exported or generated once, and then kept."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

DOWNLOADS = {
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
EXPORTS = {"ResNet-50": "microsoft/resnet-50", "ViT": "google/vit-base-patch16-224"}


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
    elif name == "ResNet-50 faulty":
        draft.write_bytes(_faulty(model(folder, "ResNet-50")).SerializeToString())
    elif name == "2.4 GB":
        draft.write_bytes(_clamped_layers(9, 8192, folder / "2.4 GB.data").SerializeToString())
    else:
        draft.write_bytes(_clamped_layers(int(name.split()[0].replace(",", "")) // 3, 8).SerializeToString())
    return draft.replace(path)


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


def _faulty(source: Path) -> onnx.ModelProto:
    """onnxsim's output, with the weights of its middle Conv made 5% larger."""
    import onnxsim

    simplified: onnx.ModelProto = onnxsim.simplify(onnx.load(source))[0]
    convs = [node for node in simplified.graph.node if node.op_type == "Conv"]
    weight = next(t for t in simplified.graph.initializer if t.name == convs[len(convs) // 2].input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.05), weight.name))
    return simplified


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
