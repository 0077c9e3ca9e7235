"""The child process that converts one model: `python -P tensorflow_worker.py KIND PATH`.

It writes lines: `stage TEXT` as it goes, then `error TEXT`, or `model SIZE` and the model's bytes.
It makes no file, and it ends when its input closes, so it cannot outlive its parent.
"""

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

OPSET = 15
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}


class Unusable(Exception):
    """A fault whose message already says what to do."""


def frozen_interface(path: str) -> tuple[list[str], list[str]]:
    """The inputs are the placeholders; the outputs are what depends on them and is read by nothing."""
    import networkx as nx
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()), name="")
    operations = graph.get_operations()
    if any(operation.type in VARIABLES for operation in operations):
        raise Unusable("its weights are still variables. Freeze the graph, or open its SavedModel.")
    inputs = [operation for operation in operations if operation.type == "Placeholder"]
    flow = nx.DiGraph([(tensor.op, operation) for operation in operations for tensor in operation.inputs])
    reached = {later for start in inputs if start in flow for later in nx.descendants(flow, start)}
    awaited = {earlier for operation in operations for earlier in operation.control_inputs}
    ends = {operation for operation in reached - awaited if not flow.out_degree(operation)}
    ends = {end for end in ends if not is_bookkeeping(end)} or ends
    outputs = [tensor.name for operation in operations if operation in ends for tensor in operation.outputs]
    if not outputs:
        raise Unusable(
            "nothing in it is computed from a placeholder. Export it with its inputs as placeholders."
        )
    return [operation.outputs[0].name for operation in inputs], outputs


def is_bookkeeping(operation: Any) -> bool:
    """A graph that was never pruned keeps its summaries, its assertions and its loops' counters."""
    return operation.type.endswith("Summary") or operation.type == "Exit" or "AssertGuard" in operation.name


def serving_signature(path: str) -> tuple[list[str], str]:
    """The tags and the name of the signature to convert: the default one, or else the first."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    graphs = SavedModel.FromString(Path(path, "saved_model.pb").read_bytes()).meta_graphs
    choices = [
        (list(graph.meta_info_def.tags), name)
        for graph in graphs
        for name in sorted(graph.signature_def)
        if not name.startswith("_")
    ]
    if not choices:
        raise Unusable("it has no signature. Save it again with tf.saved_model.save(..., signatures=...).")
    return min(choices, key=lambda choice: ("serve" not in choice[0], choice[1] != "serving_default"))


def convert(kind: str, path: str, stage: Callable[[str], None]) -> bytes:
    stage("starting TensorFlow (1 of 4)")
    try:
        import tensorflow as tf
        from tf2onnx import optimizer, tf_loader, tfonnx
    except Exception as error:
        raise Unusable(
            f"TensorFlow does not start ({error}). Install tensorflow and tf2onnx again."
        ) from error

    stage(f"reading the {kind} (2 of 4)")
    options: dict[str, Any]
    if kind == "TFLite file":
        frozen, inputs, outputs, options = tf.compat.v1.GraphDef(), None, None, {"tflite_path": path}
    elif kind == "SavedModel":
        tags, signature = serving_signature(path)
        frozen, inputs, outputs, tables, names = tf_loader.from_saved_model(
            path, None, None, tags, [signature], return_initialized_tables=True, return_tensors_to_rename=True
        )
        options = {"initialized_tables": tables, "tensors_to_rename": names}
    else:
        frozen, inputs, outputs = tf_loader.from_graphdef(path, *frozen_interface(path))
        options = {}

    stage("converting to ONNX (3 of 4)")
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tfonnx.process_tf_graph(
            source, opset=OPSET, input_names=inputs, output_names=outputs, **options
        )
        stage("tidying the graph (4 of 4)")
        return optimizer.optimize_graph(graph).make_model(f"converted from a {kind}").SerializeToString()


def end_with_parent() -> None:
    """Wait on a private copy of the input. On Windows, a DLL that loads while stdin is being read hangs."""
    parent = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(parent, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def main(kind: str, path: str) -> None:
    end_with_parent()
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    # Whatever the libraries print goes with their logs, not into the answer.
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def say(word: str, text: str, payload: bytes = b"") -> None:
        answer.write(f"{word} {' '.join(text.split())}\n".encode(errors="replace") + payload)
        answer.flush()

    try:
        model = convert(kind, path, lambda text: say("stage", text))
        say("model", str(len(model)), model)
    except Unusable as error:
        say("error", str(error))
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:400].rstrip('. ')}"
        say(
            "error",
            f"{cause}. If the file is cut off or damaged, copy it again; if not, tf2onnx cannot read it.",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
