"""What every rewrite must keep, judged by the onnx checker and plain ONNX Runtime."""

import warnings

import numpy as np
import onnx
from support import run

import mowork
from mowork.analysis.numeric.evidence import feeds_along
from mowork.graph import saving
from mowork.rewrites import BUILT_IN

SAME_CALLER = tuple(rewrite.name for rewrite in BUILT_IN if rewrite.simplifies)
EXACT = ("cleanup", "fold-shapes", "merge-repeats", "merge-reshapes", "algebra", "relu1", "clip")
EXACT_UNLESS_DECLARED = ("mean-std", "input-format")


def hold(model, *rewrites, feeds=(), tolerance=None, batches=(1, 3), **parameters):
    """Apply the rewrites, assert the contract, and return the workbench. `feeds` are tried as well."""
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else None
    bench = mowork.Workbench(model)
    original, digest = bench.proto(), saving.digest(bench.state.original)
    for name in rewrites:
        bench.enable(name, **parameters)
    assert [step.error for step in bench.state.history.steps if step.error] == []
    assert saving.digest(bench.state.original) == digest
    assert given is None or model.SerializeToString() == given

    result = bench.proto()
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.output] == [value.name for value in original.graph.output]
    assert (result.ir_version, result.opset_import) == (original.ir_version, original.opset_import)
    if tolerance is None:
        tolerance = 0 if set(rewrites) <= set(EXACT) else 1e-5
    for before, after in [*_feeds(bench, original, rewrites, batches), *((fed, fed) for fed in feeds)]:
        agree(run(model, before), run(result, after), tolerance)
    check_verdict(bench)

    if set(rewrites) <= set(SAME_CALLER) and len(rewrites) == 1:
        again = mowork.Workbench(result).enable(rewrites[0], **parameters)
        assert again.matches(rewrites[0]).applied == []
    return bench


def narrowed(model, rewrite, samples=None, **parameters):
    """The contract of a lossy rewrite: a valid file with the same interface, which keeps most of the signal."""
    bench = mowork.Workbench(model, samples)
    original = bench.proto()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* calibrated on made-up")
        result = bench.enable(rewrite, **parameters).proto()
    assert [step.error for step in bench.state.history.steps if step.error] == []
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.output, result.opset_import) == (original.graph.output, original.opset_import)
    expected, found = (run(side, bench.feeds(), optimise=True) for side in (model, result))
    for key, old in expected.items():
        assert old.dtype.kind != "f" or decibels(old, found[key]) > {"float16": 40, "int8": 18}[rewrite], key
    assert bench.compare().verdict in ("identical", "close", "changed"), bench.compare()
    return bench


def decibels(old, new):
    old, new = (np.nan_to_num(side).astype(np.float64) for side in (old, new))
    return np.inf if np.array_equal(old, new) else 10 * np.log10(np.sum(old**2) / np.sum((new - old) ** 2))


def check_verdict(bench):
    """Bit-exact rewrites give `identical`. Only one that moves the caller's work, and declares it, may change."""
    steps = [step for step in bench.state.history.steps if step.commits]
    names = {step.rewrite.name for step in steps}
    moving = [commit for step in steps if step.rewrite.name not in SAME_CALLER for commit in step.commits]
    if any(applied.edit.change for commit in moving for applied in commit.edits):
        allowed = ("identical", "close", "changed")
    elif names <= {*EXACT, *EXACT_UNLESS_DECLARED}:
        allowed = ("identical",)
    else:
        allowed = ("identical", "close")
    assert bench.compare().verdict in allowed, bench.compare()


def agree(expected, found, tolerance):
    assert list(found) == list(expected)
    for key, old in expected.items():
        new = found[key]
        assert (new.dtype, new.shape) == (old.dtype, old.shape), key
        if tolerance and old.dtype.kind == "f":
            size = np.abs(old[np.isfinite(old)]).max(initial=1)
            np.testing.assert_allclose(new, old, rtol=0, atol=tolerance * float(size), err_msg=key)
        else:
            np.testing.assert_array_equal(new, old, err_msg=key)


def _feeds(bench, original, rewrites, batches):
    """Pairs of feeds, for the original and for the result."""
    for batch in batches:
        if set(rewrites) <= set(SAME_CALLER):
            yield (random_feeds(original, batch),) * 2
        else:
            shapes = {key: array.shape for key, array in random_feeds(original, batch).items() if array.ndim}
            state = bench.state.with_sample(None, shapes)
            along = feeds_along(state.history, state.inputs.samples[0])
            yield along[0], along[-1]


def random_feeds(model, batch):
    """Wide enough to reach both sides of any clamp. Booleans follow the batch, so that both branches run."""
    rng, feeds = np.random.default_rng(batch), {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for value in (value for value in model.graph.input if value.name not in defaults):
        kind = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [size.dim_value or (12 if axis else batch) for axis, size in enumerate(kind.shape.dim)]
        numbers = np.full(shape, batch > 1) if dtype.kind == "b" else 4 * rng.standard_normal(shape)
        feeds[value.name] = np.asarray(np.abs(numbers) if dtype.kind == "u" else numbers).astype(dtype)
    return feeds


def operators(bench):
    """The result's operators, those in bodies and functions last."""
    return [node.op_type for node in bench.state.history.current.nodes()]


def count(bench, rewrite):
    return len(bench.matches(rewrite).applied)


def reasons(bench, rewrite):
    return " | ".join(match.reason for match in bench.matches(rewrite).refused)


def in_float(bench):
    """{site: reason} for the layers that the last rewrite, a lossy one, leaves alone."""
    return {m.site: m.reason for m in bench.state.history.steps[-1].matches if m.status == "switched off"}
