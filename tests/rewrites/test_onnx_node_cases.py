"""Every rewrite on the onnx package's node cases: every twelfth, or with MOWORK_EVERY_CASE=1 all of them."""

import os
import warnings

import numpy as np
import onnx
import pytest
from contract import agree
from support import run

import mowork
from mowork.graph import load
from mowork.graph.traits import is_random
from mowork.rewrites import BUILT_IN


def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if case.model and case.data_sets]


def runnable(case):
    """The case's model and feeds, in an opset and IR version that ONNX Runtime takes; or None."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = min(model.ir_version, 10)
    for entry in model.opset_import:
        entry.version = min(entry.version, 23)
    inputs, outputs = case.data_sets[0]
    if not all(isinstance(array, np.ndarray | np.generic) for array in (*inputs, *outputs)):
        return None
    feeds = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=False)}
    try:
        onnx.checker.check_model(model, full_check=True)
        return model, feeds, run(model, feeds)
    except Exception:
        return None


SAMPLED = sorted(node_cases(), key=lambda case: case.name)[
    :: 1 if os.environ.get("MOWORK_EVERY_CASE") else 12
]
CASES = {case.name: found for case in SAMPLED if (found := runnable(case))}


def test_enough_cases_run():
    assert len(CASES) > 50


@pytest.mark.parametrize("inputs", ["fed", "stored"])
@pytest.mark.parametrize("case", CASES)
def test_node_case(case, inputs):
    """With its inputs stored in the model, there is something to fold."""
    model, feeds, expected = CASES[case]
    tolerance = 2e-3 if "float16" in str(feeds) else 1e-5
    if inputs == "stored":
        model, feeds = with_stored_inputs(model, feeds), {}
    bench = mowork.Workbench(model, feeds or None)
    for rewrite in BUILT_IN:
        if not rewrite.lossy:
            bench.enable(rewrite.name)
    assert not any(step.error for step in bench.state.history.steps)
    assert bench.compare().verdict not in ("diverged", "changed"), bench.compare()
    if bench.state.history.commits and not is_random(bench.state.original):
        onnx.checker.check_model(bench.proto(), full_check=True)
        agree(expected, run(bench.proto(), feeds), tolerance)


@pytest.mark.parametrize("case", CASES)
def test_symbolic_shapes_and_values_are_those_of_the_run(case):
    """With the data's sizes given names, and the operands stored."""
    model, feeds, expected = CASES[case]
    first, *_ = model.graph.input or [None]
    proto = with_stored_inputs(model, {key: array for key, array in feeds.items() if key != first.name})
    sizes = {"min": min}
    for axis, size in enumerate(
        proto.graph.input.add(name=first.name, type=first.type).type.tensor_type.shape.dim if first else ()
    ):
        if length := size.dim_value:
            size.dim_param, sizes[f"n{axis}"] = f"n{axis}", length
    for snapshot in map(load, (proto, with_stored_inputs(model, feeds))):
        for key, array in expected.items():
            shape, values = (
                snapshot.symbolic.stated(snapshot.value(key)),
                snapshot.symbolic.values(snapshot.value(key)),
            )
            for size, actual in zip(shape, array.shape, strict=True) if shape is not None else ():
                assert size is None or eval(str(size), sizes) == actual
            for size, actual in zip(values.flat, array.flat, strict=True) if values is not None else ():
                assert size is None or eval(str(size), sizes) == actual


def with_stored_inputs(model, feeds):
    stored = onnx.ModelProto.FromString(model.SerializeToString())
    stored.ir_version = max(stored.ir_version, 4)
    stored.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in feeds.items())
    del stored.graph.input[:]
    return stored
