"""One contract for every built-in rewrite: on its example, the traps, random graphs and real models."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from contract import SAME_CALLER, agree, check_verdict, count, hold, narrowed, operators
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from random_graphs import models
from support import SOUND_TRAPS, TRAP_CASES, TRAPS, parse, run

import mowork
from mowork.analysis.numeric.evidence import feeds_along
from mowork.rewrites import BUILT_IN

# These change the interface or the opset on purpose, by names from one model. Each has a test file of its own.
SURGERY = ("opset", "sizes", "cut")
PARAMETERS = {
    each.name: dict(each.example_parameters)
    for each in BUILT_IN
    if each.name not in SURGERY and not each.lossy
}
each_rewrite = pytest.mark.parametrize("rewrite", BUILT_IN, ids=lambda rewrite: rewrite.name)


def tolerance_of(name):
    """Removing a preprocessor rounds the picture to whole pixel values."""
    return {"remove-preprocessor": 0.02, "mean-std": 1e-5, "input-format": 1e-5}.get(name)


@each_rewrite
def test_the_example_fires_and_the_rewrite_explains_itself(rewrite):
    assert rewrite.summary and rewrite.explanation
    example = parse(rewrite.example)
    if rewrite.name in SURGERY:
        bench = mowork.Workbench(example).enable(rewrite, **rewrite.example_parameters)
        onnx.checker.check_model(bench.proto(), full_check=True)
        assert bench.compare().verdict == "identical"
    elif rewrite.lossy:
        bench = narrowed(example, rewrite.name)
    else:
        bench = hold(
            example, rewrite.name, tolerance=tolerance_of(rewrite.name), **rewrite.example_parameters
        )
    assert count(bench, rewrite.name) > 0
    assert bench.diff()


@each_rewrite
def test_switching_on_twice_is_switching_on_once_and_off_is_the_original(rewrite):
    bench = mowork.Workbench(parse(rewrite.example))
    original = bench.proto()
    once = bench.enable(rewrite, **rewrite.example_parameters).proto()
    assert bench.enable(rewrite, **rewrite.example_parameters).proto() == once != original
    assert bench.disable(rewrite).proto() == original


@pytest.mark.parametrize("name", ["remove-preprocessor", "input-format"])
def test_work_that_has_moved_does_not_move_again(name):
    parameters = {key: value for key, value in PARAMETERS[name].items() if key != "reverse_channels"}
    rewrite = next(rewrite for rewrite in BUILT_IN if rewrite.name == name)
    result = mowork.Workbench(parse(rewrite.example)).enable(name, **parameters).proto()
    assert count(mowork.Workbench(result).enable(name, **parameters), name) == 0


@pytest.mark.parametrize(
    ("trap", "name"),
    [
        (trap, name)
        for trap in SOUND_TRAPS
        for name in PARAMETERS
        # test_the_detector_trap has these.
        if TRAP_CASES[trap]["kind"] != "tf-preprocessor" or name not in ("remove-preprocessor", "mean-std")
    ],
)
def test_one_rewrite_on_a_trap(trap, name):
    hold(TRAPS / trap, name, tolerance=tolerance_of(name), **PARAMETERS[name])


@pytest.mark.parametrize(
    ("name", "verdict"), [("relu1", "close"), ("relu1", "changed"), ("fold-batchnorm", "changed")]
)
def test_the_contract_rejects_a_verdict_that_the_rewrite_may_not_get(name, verdict, monkeypatch):
    example = next(rewrite.example for rewrite in BUILT_IN if rewrite.name == name)
    monkeypatch.setattr(mowork.Workbench, "compare", lambda _: SimpleNamespace(verdict=verdict))
    with pytest.raises(AssertionError, match=verdict):
        hold(parse(example), name)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_detector_trap(batch):
    """Removal fixes the batch size, and normalising whole pixels changes outputs on purpose."""
    trap = TRAPS / "preprocess_tf_detector_loop.onnx"
    bench = hold(trap, "remove-preprocessor", batches=[batch], tolerance=1e-5, batch=batch, dtype="float32")
    assert "Loop" not in operators(bench)
    assert mowork.Workbench(trap).enable("mean-std", preset="imagenet").compare().verdict == "changed"


@pytest.mark.parametrize("trap", [*SOUND_TRAPS, "malformed/unsorted_nodes.onnx"])
def test_relu1_finds_every_pair(trap):
    assert count(hold(TRAPS / trap, "relu1"), "relu1") == np.max(TRAP_CASES[trap]["relu1_matches"])


@pytest.mark.parametrize("trap", SOUND_TRAPS)
def test_every_trap_under_all_rewrites_at_once(trap):
    hold(TRAPS / trap, *SAME_CALLER)


@pytest.mark.parametrize(
    ("trap", "left"),
    [
        ("relu1_three_input_max", "Clip Max"),
        ("relu1_bound_raises_rank", "Expand Clip"),
        ("relu1_second_consumer", "Min Clip Neg"),
        ("relu1_chain", "Clip Min"),
        ("relu1_overridable_bound", "Min Max"),
        ("relu1_double_opset11", "Min Max"),
        ("convbn_shared_weights", "Conv Conv Conv"),
        ("convbn_conv_is_output", "Conv BatchNormalization"),
        ("convbn_ir3_initializers_as_inputs", "Conv Clip"),
        ("convbn_external_data", "Conv Clip"),
        ("fold_dynamic_batch_stale_value_info", "Relu Reshape"),
        ("identity_at_graph_boundaries", "Identity Relu Identity Identity If Neg Identity"),
    ],
)
def test_what_is_left_of_a_trap(trap, left):
    assert operators(hold(TRAPS / f"{trap}.onnx", *SAME_CALLER)) == left.split()


def test_randomness_quantisation_and_a_small_file_are_kept():
    assert not hold(TRAPS / "fold_random_quantized_and_huge.onnx", *SAME_CALLER).diff()


@pytest.mark.parametrize(("trap", "words"), [("cycle", "cycle"), ("missing_external_data", "is missing")])
def test_broken_traps_are_refused(trap, words):
    with pytest.raises(mowork.MoworkError, match=words):
        mowork.Workbench(TRAPS / "malformed" / f"{trap}.onnx")


@settings(max_examples=60, phases=[Phase.generate])  # A smaller seed gives no simpler model.
@given(models(), st.sampled_from(SAME_CALLER))
def test_one_rewrite_on_a_random_graph(model, name):
    hold(model, name, tolerance=1e-4 if name.startswith(("fold", "fuse")) else 0)


@pytest.mark.filterwarnings("ignore:The recipe switches")  # A later toggle can take a site away.
@settings(max_examples=40, phases=[Phase.generate])
@given(models(), st.data())
def test_after_any_toggles_the_result_is_that_of_the_recipe_and_of_whole_runs(model, data):
    bench = mowork.Workbench(model)
    for name in data.draw(st.lists(st.sampled_from(list(PARAMETERS)), min_size=3, max_size=10)):
        toggle(bench, name, data.draw(st.integers(0, 9)))
        check_verdict(bench)
    check_against_whole_runs(bench, model)
    assert mowork.Workbench(model, recipe=bench.recipe).proto() == bench.proto()


def toggle(bench, name, choice):
    sites = [match for match in bench.matches(name) if match.status != "refused"]
    if name not in bench.recipe:
        more = {"cleanup": {"freeze_inputs": choice > 4}, "mean-std": {"layout": "NCHW"}}
        bench.enable(name, **PARAMETERS[name] | more.get(name, {}))
    elif sites and choice > 2:
        match = sites[choice % len(sites)]
        (bench.disable_match if match.applied else bench.enable_match)(name, match)
    else:
        bench.disable(name)


def check_against_whole_runs(bench, model):
    state, result, comparison = bench.state, bench.proto(), bench.compare()
    assert not any(step.error for step in state.history.steps)
    onnx.checker.check_model(result, full_check=True)
    feeds = feeds_along(state.history, state.inputs.samples[0])
    before, after = run(model, feeds[0]), run(result, feeds[-1])
    # Weights that are fed, not stored, can take another path through a kernel.
    agree(before, {output.name: output.before for output in comparison.outputs}, 1e-5)
    agree(after, {output.name: output.after for output in comparison.outputs}, 1e-5)
    if comparison.verdict != "changed":
        agree(before, after, 0 if comparison.verdict == "identical" else 1e-4)


@pytest.mark.parametrize(
    "path",
    [
        "models/mnist_cntk.onnx",
        "models/ultraface_rfb320_pytorch.onnx",
        "models/mtcnn_rnet_keras.onnx",
        "models/vww_96_int8.onnx",
        "detectors/ssdlite_pedestrian/model.onnx",
    ],
)
def test_real_models(corpus, path):
    bench = mowork.Workbench(corpus / path, corpus / "photos" / "astronaut.png")
    bench.enable("cleanup", freeze_inputs=True)
    for name in SAME_CALLER[1:]:
        bench.enable(name)
    assert bench.compare().verdict in ("identical", "close"), bench.compare()
    onnx.checker.check_model(bench.proto(), full_check=True)
    agree(run(corpus / path, bench.feeds()), run(bench.proto(), bench.feeds()), 1e-3)
