"""float16 and int8 beside other tools.

Every file is judged in plain ONNX Runtime, on other photos or sentences than those it was calibrated on.
"""

import contextlib
import io
import json
import logging
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from PIL import Image

from benchmarks.jobs import Result, timed
from benchmarks.models import model, photo
from mowork import Workbench

Feeds = list[dict[str, np.ndarray]]
Tool = Callable[[Path, Feeds, Path], None]

PHOTOS = (
    ("astronaut.png", "chelsea.png", "rocket.jpg", "ihc.png"),
    ("coffee.png", "motorcycle_left.png", "camera.png", "china.jpg", "flower.jpg"),
)
SENTENCES = (
    (
        "The ferry leaves at seven, unless the fog has not lifted by then.",
        "How many litres of paint does a small bedroom need?",
        "She tuned the old piano herself and played it badly all winter.",
        "Prices rose by 3.4% in March, the steepest climb in two years.",
        "Thanks!",
        "To reset the router, hold the button on its back for ten seconds, then wait for the green light.",
        "Owls hunt at night because their prey cannot see them coming.",
        "The court dismissed the appeal and ordered the company to pay all costs.",
    ),
    (
        "My neighbour grows tomatoes on her balcony and gives most of them away.",
        "Which planet has the longest day?",
        "The striker missed a penalty in the 89th minute, and the match ended 1-1.",
        "Stir the flour into the melted butter, add the milk a little at a time, and keep the heat low.",
        "Not again.",
        "A compiler turns source code into instructions that a processor can run.",
        "The museum is closed on Mondays and on public holidays.",
        "He had never seen snow before he moved to Oslo at the age of forty.",
        "Patients who slept less than six hours recovered more slowly.",
        "Could you send me the invoice by Friday?",
    ),
)
TOKENIZERS = {"T5-small": "google-t5/t5-small", "MiniLM": "sentence-transformers/all-MiniLM-L6-v2"}


@cache
def samples(name: str, path: Path) -> tuple[Feeds, Feeds]:
    """Those to calibrate on, and those to judge on."""
    inputs = [value.name for value in onnx.load(path).graph.input]
    if name in TOKENIZERS:
        first, second = (_tokenised(TOKENIZERS[name], inputs, sentences) for sentences in SENTENCES)
    else:
        first, second = ([{inputs[0]: x} for key in keys for x in _crops(key)] for keys in PHOTOS)
    return first, second


def _tokenised(repository: str, inputs: list[str], sentences: tuple[str, ...]) -> Feeds:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(repository)
    tokenizer.no_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    encoded = map(tokenizer.encode, sentences)
    return [{key: np.array([getattr(each, fields[key])], np.int64) for key in inputs} for each in encoded]


def _crops(name: str) -> Iterator[np.ndarray]:
    """The whole of a photo, and three parts, two of them mirrored."""
    picture = Image.open(photo(name)).convert("RGB")
    for turn, box in enumerate([(0, 0, 1, 1), (0, 0, 0.7, 0.7), (0.3, 0.3, 1, 1), (0.2, 0.1, 0.8, 0.8)]):
        part = picture.resize(
            (224, 224), Image.Resampling.BILINEAR, tuple(np.multiply(box, picture.size * 2))
        )
        x = (np.asarray(part)[:, :: (-1) ** turn] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield np.ascontiguousarray(x.transpose(2, 0, 1)[None], np.float32)


def with_mowork(rewrite: str, source: Path, feeds: Feeds, target: Path) -> None:
    onnx.save(Workbench(source, feeds).enable(rewrite).proto(), target)


def reader(feeds: Feeds) -> Any:
    from onnxruntime.quantization import CalibrationDataReader

    class Reader(CalibrationDataReader):
        left = iter(feeds)

        def get_next(self) -> Any:
            return next(self.left, None)

        def __iter__(self) -> Any:
            return self.left

    return Reader()


def quantised(source: Path, feeds: Feeds, target: Path, nodes: list[str] | None = None) -> Path:
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, target, reader(feeds), nodes_to_quantize=nodes, **options)
    return target


def quantize_static(source: Path, feeds: Feeds, target: Path) -> None:
    from onnxruntime import quantization

    # As its documentation advises. Without this it would quantise each BatchNormalization apart.
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    quantised(target, feeds, target)


def quantize_dynamic(source: Path, feeds: Feeds, target: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target)


def auto_convert_mixed_precision(source: Path, feeds: Feeds, target: Path) -> None:
    from onnxconverter_common import auto_convert_mixed_precision as convert

    def keeps_40_db(old: list[np.ndarray], new: list[np.ndarray]) -> bool:
        return sqnr(old, new) >= 40

    with contextlib.redirect_stdout(io.StringIO()):
        onnx.save(convert(onnx.load(source), feeds[0], keeps_40_db, keep_io_types=True), target)


CASES: list[tuple[str, str, Tool]] = [
    ("T5-small", "float16", auto_convert_mixed_precision),
    ("ResNet-18", "float16", auto_convert_mixed_precision),
    ("ResNet-18", "int8", quantize_static),
    ("ResNet-50", "int8", quantize_static),
    ("MiniLM", "int8", quantize_dynamic),
]
TITLES = {"T5-small": "T5-small's encoder"}
SETTINGS = {auto_convert_mixed_precision: ", asked for 40 dB", quantize_static: ", per channel, uint8"}


def narrowed(folder: Path, name: str, rewrite: str, peer: Tool | None = None) -> Result:
    """The time to narrow, and the result's quality, size and speed. A peer's file is made once, and kept."""
    source = model(folder, name)
    target = folder / f"{name} in {rewrite} by {peer.__name__ if peer else 'mowork'}.onnx"
    calibration, held_out = samples(name, source)
    record = target.with_suffix(".json")
    if peer is None or not record.exists():
        tool = peer or partial(with_mowork, rewrite)
        seconds, failure = timed(lambda: _failure(partial(tool, source, calibration, target)))
        record.write_text(json.dumps({"seconds": seconds, "detail": failure}))
    made: Result = json.loads(record.read_text())
    return made if made["detail"] else made | judge(source, target, held_out)


def _failure(work: Callable[[], None]) -> str:
    try:
        work()
    except Fail:
        return "its model does not load"
    return ""


def judge(source: Path, target: Path, feeds: Feeds) -> Result:
    """Float16 runs with its true rounding, and is not timed: a CPU has no such kernels. Int8 runs as deployed."""
    result = onnx.load(target)
    is_float16 = any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in result.graph.initializer)
    sessions = (
        _session(onnx.load(source)),
        _session(_rounding(result) if is_float16 else result, not is_float16),
    )
    outputs: tuple[list[np.ndarray], ...] = [], []
    seconds: tuple[list[float], ...] = [], []
    for fed in feeds:
        for session, made, spent in zip(sessions, outputs, seconds, strict=True):
            start = time.thread_time()
            made += session.run(None, fed)
            spent.append(time.thread_time() - start)
    found = {"dB": sqnr(*outputs), "size": target.stat().st_size / source.stat().st_size}
    return found if is_float16 else found | {"speed": float(np.median(np.divide(*seconds)))}


def sqnr(old: list[np.ndarray], new: list[np.ndarray]) -> float:
    reference, actual = (np.concatenate([a.ravel() for a in side], dtype=np.float64) for side in (old, new))
    with np.errstate(all="ignore"):
        return float(10 * np.log10(np.sum(reference**2) / np.sum((actual - reference) ** 2)))


def _session(proto: onnx.ModelProto, optimise: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def _rounding(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Two Identity nodes after each tensor keep the CPU provider from skipping float16. mowork is not the judge."""
    nodes = []
    for node in proto.graph.node:
        nodes.append(node)
        for slot, key in enumerate(node.output):
            node.output[slot] = f"{key} 0"
            nodes += [
                onnx.helper.make_node("Identity", [f"{key} {i}"], [new])
                for i, new in enumerate([f"{key} 1", key])
            ]
    count = len(proto.graph.node)
    proto.graph.node.extend(nodes)
    del proto.graph.node[:count]
    return proto


def rows(folder: Path, only: str = "") -> Iterator[list[str]]:
    """For each case whose title holds `only`, mowork's row and the peer's."""
    yield ["Model", "Tool", "SQNR", "Size", "Speed, beside float32", "Time to narrow"]
    for name, rewrite, peer in CASES:
        if only.lower() in f"{name} in {rewrite}".lower():
            yield [TITLES.get(name, name), f"`{rewrite}`", *_cells(narrowed(folder, name, rewrite))]
            tool = f"`{peer.__name__}`{SETTINGS.get(peer, '')}"
            yield ["", tool, *_cells(narrowed(folder, name, rewrite, peer))]


def _cells(result: Result) -> list[str]:
    if result["detail"]:
        return [result["detail"], "", "", ""]
    speed = f"{result['speed']:.1f}x" if "speed" in result else ""
    return [f"{result['dB']:.1f} dB", f"{result['size']:.0%}", speed, f"{result['seconds']:.1f} s"]
