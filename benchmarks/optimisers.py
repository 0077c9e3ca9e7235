"""Other tools' output for a model, made once and then kept."""

import subprocess
import sys
from pathlib import Path

import onnx

OPTIMISERS = ("onnxsim", "onnxslim", "onnxscript", "onnxruntime")


def optimised(model: Path, tool: str, folder: Path) -> Path | None:
    """None if the tool fails on this model. It runs in a process of its own, since some crash."""
    path = folder / f"{title(model)}.{tool}.onnx"
    if not path.exists() and not path.with_suffix(".failed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "benchmarks.optimisers", tool, model, path]
        if subprocess.run(command, capture_output=True).returncode:
            path.unlink(missing_ok=True)
            path.with_suffix(".failed").touch()
    return path if path.exists() else None


def title(model: Path) -> str:
    return model.parent.name if model.stem == "model" else model.stem


def optimise(tool: str, source: str | Path, target: str | Path) -> None:
    if tool == "onnxsim":
        import onnxsim

        onnx.save(onnxsim.simplify(onnx.load(source))[0], target)
    elif tool == "onnxslim":
        import onnxslim

        onnx.save(onnxslim.slim(onnx.load(source)), target)
    elif tool == "onnxscript":
        from onnxscript.optimizer import optimize

        onnx.save(optimize(onnx.load(source)), target)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(target)
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    optimise(*sys.argv[1:])
