"""The widget's logic, without a browser."""

import gc
import threading
import weakref
from itertools import pairwise

import ipywidgets
import numpy as np
import onnx
import pytest
from narrow_models import MLP, NORM, ROWS
from PIL import Image
from support import ENDLESS, noise, parse, run

import mowork
from mowork.examples import picture
from mowork.runtime import Cancelled
from mowork.state import State
from mowork.ui.static import workbench_bundle
from mowork.ui.viewer.answers import Answers
from mowork.ui.widget import widget_of
from mowork.ui.widget.switches import Switches

pytestmark = pytest.mark.usefixtures("scratch")


class User:
    """Acts on the controls as the front end would, and waits for the result."""

    def __init__(self, *arguments, **settings):
        self.bench = mowork.Workbench(*arguments, **settings)
        self.widget = widget_of(self.bench)
        self.wait()

    def wait(self):
        assert self.widget.scheduler.wait_until_idle(60)
        return self

    def switch(self, name):
        return self.widget.switches.by_name[name]

    def set(self, control, value):
        control.value = value
        return self.wait()

    def flip(self, name, on=True):
        return self.set(self.switch(name).checkbox, on)

    def click(self, *action):
        self.widget.click(*action)
        return self.wait()

    def drawer(self, key):
        return self.click("drawer", key).widget.drawers[key]

    def press(self, label):
        lines = self.widget.drawers["save"].box.children[1:]
        next(one for line in lines for one in line.children if one.description == label).click()
        return self.wait()

    message = property(lambda self: self.widget.context.message.value)
    verdict = property(lambda self: self.widget.verdict.panel.value)
    content = property(lambda self: self.widget.tabs.content.value)


def define_broken_rewrite():
    @mowork.rewrite
    def drop_min(model):
        """min(x, 1) = x"""
        for node in model.nodes("Min")[:1]:
            yield mowork.Edit(node, {node.outputs[0]: mowork.op("Neg", node.inputs[0])})


def test_switches_that_find_nothing_fold_until_they_apply():
    user = User("example:classifier")
    switches = user.wait().widget.switches

    def folded():
        return {name for name, switch in switches.by_name.items() if switch.is_folded}

    assert {"gelu", "relu1", "remove-preprocessor"} <= folded()
    assert not {"fold-batchnorm", "opset", "cut"} & folded()
    assert f"{len(folded())} do not apply" in switches.fold.value
    assert "set up" in user.switch("opset").tally.value
    assert all(switch.rewrite.purpose or switch.rewrite.own for switch in switches.by_name.values())
    user.bench.open("example:shapes")
    user.wait()
    assert "fold-batchnorm" in folded() and "relu1" not in folded()


def test_switches_and_code_update_each_other():
    user = User().flip("relu1")
    assert "relu1" in user.bench.recipe
    assert "3 matches" in user.switch("relu1").tally.value
    user.bench.disable("relu1").enable("remove-preprocessor", dtype="float32")
    user.click("expand", "remove-preprocessor")
    assert not user.switch("relu1").checkbox.value
    assert user.switch("remove-preprocessor").checkbox.value
    assert user.switch("remove-preprocessor").form.controls["dtype"].value == "float32"


def test_a_rewrite_that_is_off_shows_its_count_or_its_reason():
    user = User("example:classifier")
    assert "3 matches" in user.switch("fold-batchnorm").tally.value
    assert "The upper bound is 6, not 1." in user.switch("relu1").tally.value


def test_suggested_parameters_are_filled_in_and_used():
    user = User().flip("mean-std")
    assert user.bench.recipe.get("mean-std").parameters == {"preset": "imagenet"}
    assert 'data-verdict="changed"' in user.verdict
    assert "already normalises" in user.verdict
    assert "The top class was red triangle" in user.content


def test_a_bad_parameter_is_explained_and_can_be_corrected():
    user = User().click("expand", "mean-std")
    std = user.switch("mean-std").form.controls["std"]
    user.set(std, "0").flip("mean-std")
    assert "zero" in user.message
    assert (std.value, user.switch("mean-std").checkbox.value) == ("0", False)
    user.set(std, "2").flip("mean-std")
    assert not user.message
    assert user.bench.recipe.get("mean-std").parameters["std"] == (2,)


def test_editing_one_parameter_keeps_an_array_that_code_gave():
    user = User("example:classifier")
    user.bench.enable("mean-std", mean=noise(3, 32, 32))
    user.wait().click("expand", "mean-std").set(user.switch("mean-std").form.controls["divisor"], "255")
    np.testing.assert_array_equal(user.bench.recipe.get("mean-std").parameters["mean"], noise(3, 32, 32))


def test_a_match_is_switched_off_alone():
    user = User().flip("relu1").click("match", "relu1", "Features/stem/Maximum", False)
    assert len(user.bench.matches("relu1").applied) == 2
    assert "2 of 3" in user.switch("relu1").tally.value


def test_many_matches_come_a_page_at_a_time():
    pairs = "".join(f"a{i} = Min(t{i}, hi)\nb{i} = Max(a{i}, lo)\nt{i + 1} = Neg(b{i})\n" for i in range(100))
    model = parse(f"g (float[4] t0) => (float[4] t100) <float hi = {{1}}, float lo = {{-1}}> {{ {pairs} }}")
    user = User(model).flip("relu1").click("expand", "relu1").click("page", "relu1", 80)
    listed = user.switch("relu1").details.value
    assert (listed.count("<li>"), "81 to 100 of 100" in listed) == (20, True)


def test_the_timeline_narrows_the_changes_to_one_step():
    user = User().flip("relu1").flip("remove-preprocessor").click("tab", "Changes")
    assert user.widget.viewer.steps == ["remove-preprocessor", "relu1"]
    user.widget.viewer.step = 1
    assert "Relu1, 3 times" in user.wait().content
    assert "Loop" not in user.content
    assert user.flip("relu1", False).widget.viewer.step is None


def test_a_users_rewrite_appears_and_is_replaced_live():
    user = User()
    define_broken_rewrite()
    assert "drop-min broke" in user.wait().flip("drop-min").verdict

    @mowork.rewrite
    def drop_min(model, *, times: int = 1):
        raise KeyError("oops")

    assert "KeyError" in user.wait().switch("drop-min").tally.value
    assert user.switch("drop-min").checkbox.value
    assert "times" in user.click("explain", "drop-min").content


def test_the_first_divergence_opens_and_its_tolerance_passes():
    define_broken_rewrite()
    user = User().flip("drop-min")
    comparison = user.bench.compare()
    assert "Map of the difference" in user.click("divergence", comparison.first_divergence.node).content
    assert 'data-verdict="close"' in user.click("tolerance", comparison.smallest_tolerance).verdict
    assert "a number" in user.set(user.widget.verdict.tolerance, "lots").message
    assert 'data-verdict="diverged"' in user.set(user.widget.verdict.tolerance, "").verdict


def test_a_tensor_in_a_loop_is_read_in_any_iteration():
    user = User().click("tensor", "planes")
    assert "in iteration 0" in user.content
    assert "not in 5" in user.click("iteration", 5).content
    assert 'value="5"' in user.content
    assert "Histogram" in user.click("iteration", -1).content
    assert "Iteration" not in user.click("tensor", "stem").content


def with_clip_as_relu(scale="Identity(x)"):
    """A wrong edit that the sample leaves idle."""

    @mowork.rewrite
    def as_relu(model):
        for node in model.nodes("Clip"):
            yield mowork.Edit(node, {node.outputs[0]: mowork.op("Relu", node.inputs[0])})

    head = "g (float[4] x) => (float[4] y) <float lo = {0}, float hi = {6}>"
    return User(parse(f"{head} {{ t = {scale}  y = Clip(t, lo, hi) }}"), {"x": noise(4)})


def test_the_search_follows_the_samples_and_one_click_adopts_its_counterexample():
    user, seen = with_clip_as_relu(), []
    user.widget.verdict.panel.observe(lambda change: seen.append(change.new), "value")
    assert 'data-verdict="diverged"' in user.flip("as-relu").verdict
    assert "On the sample alone: identical" in next(each for each in seen if '"searching"' in each)
    assert not any("mw-badge identical" in each for each in seen)
    assert user.bench.compare().tried in user.verdict
    user.click("divergence", user.bench.compare().first_divergence.node, 0)
    assert "do not show the fault" in user.content
    assert "the counterexample" in user.click("counterexample").widget.heading.value
    assert user.bench.compare(search=False).verdict == "diverged"
    assert "bit-equal" not in user.content
    assert "counterexample" not in user.verdict + user.content


def test_a_suspect_edit_is_shown_and_saved_only_when_told_twice(tmp_path):
    user = with_clip_as_relu("Sub(x, x)").flip("as-relu")
    assert "mw-badge suspect" in user.verdict
    assert "Show it" in user.verdict
    user.drawer("save")
    assert "the verdict is suspect" in user.press("Save model").message
    assert not list(tmp_path.iterdir())
    assert "did not pass" in user.click("accept").message


def test_a_search_that_is_stopped_is_never_green(monkeypatch):
    def stopped(*_):
        raise Cancelled

    user = User()
    with monkeypatch.context() as patch:
        patch.setattr("mowork.state.search_for_faults", stopped)
        view = user.flip("relu1").widget.context.view
    saved = workbench_bundle(view.state, view.comparison, view.errors)
    assert saved["text/plain"].count("unfinished") == 1
    for html in (user.verdict, saved["text/html"]):
        assert 'mw-badge idle">unfinished' in html
    assert "mw-badge identical" in user.click("retry").verdict


def test_a_bad_path_is_explained_and_the_widget_goes_on(tmp_path):
    user = User()
    field = user.drawer("open").model
    assert "Check the path" in user.set(field, '"my model.onnx" ').message
    assert "relu1" in user.flip("relu1").bench.recipe
    onnx.save(mowork.Workbench("example:lookalikes").proto(), tmp_path / "my model.onnx")
    user.click("enter", field.description, field.value)
    assert "my model.onnx" in user.wait().widget.heading.value
    assert not user.switch("relu1").checkbox.value


def test_a_second_model_is_compared_with_the_first():
    mowork.Workbench("example:classifier").enable("fold-batchnorm").save("folded.onnx")
    user = User("example:classifier")
    user.set(user.drawer("open").against, "folded.onnx")
    assert 'data-verdict="close"' in user.verdict
    assert "blue circle" in user.content


def test_preprocessing_labels_and_shapes_are_set_from_the_drawer(tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(f"kind {i}" for i in range(10)))
    user = User("example:classifier")
    drawer = user.drawer("open")
    user.set(drawer.preprocessing.controls["reverse_channels"], True).set(drawer.labels, "labels.txt")
    assert user.bench.preprocessing == {"preset": "imagenet", "reverse_channels": True}
    assert "kind " in user.content
    assert "float32 [2, 10]" in user.set(drawer.shapes, "image[2, 3, 32, 32]").content


def test_a_config_fills_the_preprocessing_form_and_a_second_one_replaces_it(tmp_path):
    (tmp_path / "a.json").write_text('{"input_size": [3, 32, 32], "crop_pct": 0.8}')
    (tmp_path / "b.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    user = User("example:classifier")
    controls = user.drawer("open").preprocessing.controls
    assert "The resize is assumed" in user.content
    assert "The resize is assumed" not in user.set(controls["config"], "a.json").content
    assert (controls["size"].value, controls["crop"].value, controls["config"].value) == ("40", "32, 32", "")
    user.set(controls["config"], "b.json").set(controls["antialias"], False)
    resize = user.bench.caller["image"].resize
    assert (resize.mode, resize.crop, resize.antialias) == ("stretch", None, False)


def test_an_uploaded_model_outlives_its_file():
    model = parse("g (float[1, 300] x) => (float[1, 300] y) { y = MatMul(x, w) }", w=noise(300, 300))
    content = model.SerializeToString()
    user = User()
    user.drawer("open")
    user.click("upload", "model", "mine.onnx", len(content), memoryview(content))
    assert "mine.onnx" in user.widget.heading.value
    assert 'data-verdict="identical"' in user.verdict
    feeds = user.bench.feeds()
    np.testing.assert_array_equal(run(user.bench.save("out.onnx"), feeds)["y"], run(model, feeds)["y"])


def test_a_folder_shows_its_worst_sample(tmp_path):
    for seed in range(3):
        Image.fromarray(picture("red circle", seed)).save(tmp_path / f"photo{seed}.png")
    user = User().flip("remove-preprocessor")
    counts, checkpoint = [], user.widget.scheduler.checkpoint
    user.widget.scheduler.checkpoint = lambda label="", count="": (
        counts.append(count),
        checkpoint(label, count),
    )
    user.set(user.drawer("open").sample, str(tmp_path))
    assert "3 of 3 samples" in counts
    assert f"The worst of 3 samples is {user.bench.compare().sample.name}" in user.verdict
    (tmp_path / "photo1.png").write_text("cut off")
    assert "photo1.png is not a picture" in user.flip("relu1").verdict


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("Save model", "shapes-rewritten.onnx"),
        ("Save recipe", "shapes-recipe.json"),
        ("Export report", "shapes-report.html"),
    ],
)
def test_a_click_replaces_a_file_only_when_told_twice(tmp_path, label, name):
    (tmp_path / name).write_text("mine")
    user = User().flip("relu1")
    user.drawer("save")
    assert "already exists" in user.press(label).message
    assert (tmp_path / name).read_text() == "mine"
    assert "Saved" in user.click("accept").message
    assert (tmp_path / name).stat().st_size > 100


def test_a_diverged_model_is_saved_only_when_told_twice(tmp_path):
    define_broken_rewrite()
    user = User().flip("drop-min")
    user.drawer("save")
    assert "diverged" in user.press("Save model").message
    user.bench.enable("relu1")  # The question was about another model.
    assert not list(user.wait().click("accept") and tmp_path.glob("*.onnx"))
    user.bench.disable("relu1")
    user.wait().press("Save model").click("accept")
    assert (tmp_path / "shapes-rewritten.onnx").exists()


def test_a_recipe_loads_with_its_warnings():
    other = mowork.Workbench("example:lookalikes").enable("relu1")
    other.disable_match("relu1", other.matches("relu1").applied[0]).recipe.save("shapes-recipe.json")
    user = User()
    user.drawer("save")
    assert "which is no match here" in user.press("Load recipe").message
    assert user.switch("relu1").checkbox.value


def comes_to_show(panel, words, action=lambda: None):
    seen = threading.Event()
    panel.observe(lambda change: words in change.new and seen.set(), "value")
    action()
    return words in panel.value or seen.wait(60)


def test_an_endless_run_holds_up_nothing_and_can_be_stopped():
    widget = widget_of(mowork.Workbench(parse(ENDLESS)))
    assert comes_to_show(widget.verdict.panel, "running")
    widget.click("tab", "Recipe")
    assert comes_to_show(widget.tabs.content, "No rewrite is switched on")
    assert comes_to_show(widget.switches.by_name["fold-batchnorm"].tally, "no BatchNormalization")
    widget.switches.by_name["relu1"].checkbox.value = True
    assert comes_to_show(widget.tabs.content, "relu1")
    assert comes_to_show(widget.tabs.content, "Running both sides", lambda: widget.click("tab", "Outputs"))
    widget.verdict.stop.click()
    assert widget.scheduler.wait_until_idle(60)
    assert "The run was stopped" in widget.verdict.panel.value


def stop_within(user, monkeypatch, owner, function):
    """Press Stop when `function` is next called, as a user would while it takes its time."""
    original = getattr(owner, function)

    def stopped(*arguments, **keywords):
        monkeypatch.setattr(owner, function, original)
        user.widget.verdict.stop.click()
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, function, stopped)


def test_a_change_that_is_stopped_takes_no_effect_until_it_is_started_again(monkeypatch):
    user = User()
    stop_within(user, monkeypatch, State, "with_entries")
    assert "Applying relu1 was stopped" in user.flip("relu1").message
    assert not user.switch("relu1").checkbox.value and "relu1" not in user.bench.recipe
    assert user.click("accept").switch("relu1").checkbox.value and "relu1" in user.bench.recipe


def test_a_tab_that_is_stopped_does_not_show_the_last_tab(monkeypatch):
    user = User()
    stop_within(user, monkeypatch, State, "diff")
    assert "It was stopped" in user.click("tab", "Changes").content
    assert "stopped" not in user.click("accept").content


def test_a_picture_that_is_stopped_says_that_it_is_old(monkeypatch):
    user, openings = User(), []
    user.widget.viewer.observe(lambda change: openings.append(change.new), "_opening")
    stop_within(user, monkeypatch, Answers, "picture")
    user.flip("relu1")
    assert "not up to date" in openings[0]["error"] and not user.widget.viewer._pending
    user.click("accept")
    assert "Relu1" in openings[-1]["picture"]["panes"][0]


def test_the_list_of_switches_only_grows_downwards(monkeypatch):
    lists, place = [], Switches._place

    def record(switches):
        place(switches)
        shown = [row for row in switches.box.children if "mw-folded" not in row._dom_classes]
        lists.append([row.children[0].description for row in shown if "mw-switch" in row._dom_classes])

    monkeypatch.setattr(Switches, "_place", record)
    User()
    assert "relu1" in lists[-1] and "gelu" not in lists[-1]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(lists))


def test_a_switch_that_simplify_left_idle_gives_its_reason_when_opened():
    user = User()
    user.widget.switches.simplify.click()
    assert "<p" not in user.wait().switch("gelu").tally.value
    assert "No Erf or Tanh" in user.click("expand", "gelu").switch("gelu").details.value


def test_a_save_that_is_stopped_says_so(monkeypatch, tmp_path):
    user = User().flip("relu1")
    user.drawer("save")

    def stopped(*_):
        raise Cancelled

    monkeypatch.setattr(State, "compare", stopped)
    assert "Nothing was saved" in user.press("Save model").message
    assert not list(tmp_path.iterdir())


def test_enter_reads_a_file_again():
    first, second = (parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Sin", "Cos"))
    onnx.save(first, "b.onnx")
    user = User(first)
    field = user.drawer("open").against
    assert 'data-verdict="identical"' in user.set(field, "b.onnx").verdict
    onnx.save(second, "b.onnx")
    user.click("enter", field.description, field.value)
    assert 'data-verdict="diverged"' in user.wait().verdict


def test_enter_on_new_text_does_not_reopen_the_old_file():
    user = User(mowork.Workbench().save("a.onnx")).flip("relu1")
    user.set(user.drawer("open").model, "a.onnx ").flip("relu1").click("enter", "Model", "b.onnx")
    assert "relu1" in user.bench.recipe


@pytest.mark.parametrize("which", ["labels", "tolerance"])
def test_a_refused_value_stays_marked_until_it_changes(which):
    user = User()
    field = user.drawer("open").labels if which == "labels" else user.widget.verdict.tolerance
    user.set(field, "nonsense").flip("relu1").flip("relu1", False)
    assert ("mw-rejected" in field._dom_classes, field.value) == (True, "nonsense")
    user.set(field, "")
    assert "mw-rejected" not in field._dom_classes


def test_typing_in_a_path_loses_nothing():
    mowork.Workbench("example:classifier").save("a.onnx")
    user = User("a.onnx", preprocessing="unit").flip("fold-batchnorm").click("expand", "mean-std")
    user.set(user.switch("mean-std").form.controls["std"], "2")
    user.bench.disable_match("fold-batchnorm", 0).tolerance = 0.01
    recipe, drawer = user.bench.recipe, user.wait().drawer("open")
    user.set(drawer.model, "a.onx").set(drawer.model, "./a.onnx").click("enter", "Model", drawer.model.value)
    user.set(drawer.against, "b.onx").set(drawer.against, "")
    assert (user.bench.recipe, user.bench.tolerance, user.message) == (recipe, 0.01, "")
    assert user.switch("mean-std").form.controls["std"].value == "2"

    assert "Undo brings them back" in user.set(drawer.example, "lookalikes").message
    assert user.click("undo").bench.recipe == recipe
    assert (drawer.model.value, drawer.example.value) == ("a.onnx", "")
    assert user.switch("fold-batchnorm").checkbox.value
    assert "lookalikes" in user.click("redo").click("redo").widget.heading.value


@pytest.mark.parametrize("where", ["switch", "drawer"])
@pytest.mark.parametrize("label", ["Save model", "Save recipe", "Export report"])
def test_a_refused_value_stops_a_save_until_it_is_discarded(tmp_path, where, label):
    user = User().flip("mean-std").click("expand", "mean-std")
    form = user.switch("mean-std").form if where == "switch" else user.drawer("open").preprocessing
    std = form.controls["std"]
    user.set(std, "0").flip("relu1").drawer("save")
    assert "Nothing was saved" in user.press(label).message
    assert "holds a zero" in user.message
    assert ("mw-rejected" in std._dom_classes, list(tmp_path.iterdir())) == (True, [])
    assert not user.click("discard", form.label).message
    assert ("mw-rejected" in std._dom_classes, std.value) == (False, "")
    assert "Saved" in user.press("Save recipe").message


def test_with_a_second_model_the_switches_and_save_name_it(tmp_path):
    first, second = (parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Sin", "Cos"))
    user, content = User(first).flip("cleanup"), second.SerializeToString()
    drawer, saving = user.drawer("open"), user.drawer("save")

    def upload():
        return user.click("upload", "second model", "other.onnx", len(content), memoryview(content))

    assert "other.onnx" in upload().widget.switches.target.value
    assert "other.onnx" in saving.target.value
    user.press("Save model").click("accept")
    assert onnx.load(tmp_path / "other-rewritten.onnx").graph.node[0].op_type == "Cos"
    assert "zero" in user.set(drawer.against_preprocessing.controls["std"], "0").message
    assert user.set(drawer.against, "").bench.state.against is None
    assert not user.message
    assert upload().click("remove second model").bench.state.against is None
    assert "cleanup" in user.bench.recipe
    assert "other" not in user.widget.switches.target.value + saving.model.value + drawer.against.value


def test_replace_it_is_withdrawn_when_the_name_changes(tmp_path):
    (tmp_path / "shapes-rewritten.onnx").write_text("mine")
    user = User()
    field = user.drawer("save").model
    assert not user.press("Save model").set(field, "new.onnx").message
    user.click("accept")
    assert (tmp_path / "shapes-rewritten.onnx").read_text() == "mine"


def test_ranges_are_set_from_the_drawer():
    user = with_clip_as_relu().flip("as-relu")
    assert 'data-verdict="identical"' in user.set(user.drawer("open").ranges, "x[-5, 5]").verdict


def test_a_hint_about_channels_is_only_for_what_has_them():
    user = User()
    drawer = user.drawer("open")
    for size in ("big", "1,5 2,5"):
        assert "123.675" not in user.set(drawer.shapes, size).message
        with pytest.raises(mowork.MoworkError, match="commas between"):
            user.bench.enable("remove-preprocessor", size=size)
    assert "123.675" in user.set(drawer.preprocessing.controls["mean"], "big").message


def test_a_model_that_cannot_run_says_why():
    user = User(
        parse(
            '<ir_version: 8, opset_import: ["": 17, "my": 1]> g (float[1] x) => (float[1] y) { y = my.Op(x) }'
        )
    )
    assert 'data-verdict="not run"' in user.verdict
    assert "no outputs to show" in user.content


def test_the_last_of_many_quick_clicks_wins():
    user = User()
    for turn in range(21):
        user.switch("relu1").checkbox.value = turn % 2 == 0
        user.switch("mean-std").checkbox.value = turn % 2 == 1
    user.wait()
    assert [entry.name for entry in user.bench.recipe] == ["relu1"]
    assert (user.switch("relu1").checkbox.value, user.switch("mean-std").checkbox.value) == (True, False)
    assert 'data-verdict="identical"' in user.verdict


def count(kind):
    gc.collect()
    return sum(issubclass(type(thing), kind) for thing in gc.get_objects())


def test_toggles_leave_no_widgets_or_states_behind():
    user = User("example:lookalikes")

    def toggle(times):
        for _ in range(times):
            user.flip("relu1").click("expand", "relu1").flip("relu1", False).click("expand", "relu1")
        return count(ipywidgets.Widget), count(type(user.bench.state)), count(mowork.graph.Snapshot)

    settled = toggle(2)
    assert all(now <= then + 2 for now, then in zip(toggle(15), settled, strict=True))


def test_a_workbench_that_is_no_longer_shown_or_named_is_freed():
    bench = mowork.Workbench()
    widget, model = widget_of(bench), weakref.ref(bench.state.original)
    assert widget_of(bench) is widget
    assert widget.scheduler.wait_until_idle(60)
    widget.root._view_count = 1
    del bench
    User("example:lookalikes")
    assert widget.root.comm is not None
    widget.root._view_count = 0
    User("example:lookalikes")
    assert widget.root.comm is None
    del widget
    gc.collect()
    assert model() is None


def test_the_layers_tab_colours_the_graph_and_leaves_a_layer_in_float():
    @mowork.rewrite(lossy=True)
    def coarse(model):
        for node in model.nodes("MatMul"):
            x, weight = node.inputs
            yield mowork.Edit(node, mowork.op("MatMul", x, np.round(model.constant(weight), 2)))

    user = User(MLP, ROWS).flip("coarse").click("tab", "Layers")
    assert user.widget.viewer.colour_by == "sqnr" and user.content.count("Leave in float") == 2
    assert "n_h" in user.click("match", "coarse", "n_y", False).content and "n_y" not in user.content
    assert user.click("tab", "Outputs").widget.viewer.colour_by == "error" and "SQNR" in user.content


def test_the_scan_tab_lists_and_marks_what_overflows():
    user = User(NORM, ROWS).click("tab", "Scan")
    assert user.widget.viewer.colour_by == "scan" and "n_square" in user.content
