"""Undo and redo, and what else a workbench remembers."""

import gc
import weakref

import pytest
from support import parse

import mowork
from mowork import undo
from mowork.examples import picture


def settings(bench):
    state = bench.state
    return state.original, state.against, state.inputs, state.recipe, state.labels, state.tolerance


def test_every_change_is_undone_and_redone_in_order():
    bench = mowork.Workbench("example:classifier")
    changes = [
        lambda: bench.enable("fold-batchnorm"),
        lambda: bench.disable_match("fold-batchnorm", 0),
        lambda: setattr(bench, "tolerance", 0.1),
        lambda: setattr(bench, "labels", list("abcdefghij")),
        lambda: setattr(bench, "preprocessing", "unit"),
        lambda: bench.set_sample(picture("red circle")),
        lambda: bench.compare_with("example:classifier"),
        lambda: bench.open("example:lookalikes"),
    ]
    seen = [settings(bench)]
    for change in changes:
        change()
        seen.append(settings(bench))
    assert [settings(bench.undo()) for _ in changes] == seen[-2::-1]
    with pytest.raises(mowork.MoworkError, match="nothing to undo"):
        bench.undo()
    assert [settings(bench.redo()) for _ in changes] == seen[1:]
    assert bench.undo().undo().compare().verdict == "close"
    assert not bench.enable("cleanup").can_redo


def test_what_changes_nothing_is_no_step():
    bench = mowork.Workbench().enable("relu1").enable("relu1").disable("cleanup")
    with pytest.raises(mowork.MoworkError):
        bench.enable("mean-std", std=0)
    assert not bench.undo().can_undo


def test_few_models_and_no_results_are_kept():
    model = parse("g (float[2] x) => (float[2] y) { t = Identity(x)  y = Sin(t) }")
    bench, originals, results = mowork.Workbench(model), [], []
    for _ in range(5):
        originals.append(weakref.ref(bench.enable("cleanup").state.original))
        results.append(weakref.ref(bench.state.history.current))
        bench.open(model)
    gc.collect()
    assert sum(each() is not None for each in originals) == undo.MOST_EARLIER_MODELS
    assert not any(each() for each in results)


def test_unticked_matches_survive_off_and_on_but_not_another_model():
    bench = mowork.Workbench().enable("relu1").disable_match("relu1", 0)
    assert len(bench.disable("relu1").disable("relu1").enable("relu1").matches("relu1").applied) == 2
    assert len(bench.disable("relu1").open().enable("relu1").matches("relu1").applied) == 3
