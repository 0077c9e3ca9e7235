"""Each feature through each interface, from opening the model to the result.

`python -m benchmarks.interfaces FOLDER MODEL FEATURE INTERFACE` times one, in a process of its own.
"""

import contextlib
import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.jobs import Result, timed
from benchmarks.models import model, photo

SMALL, DECODER = "MobileNetV2", "DistilGPT-2"


@dataclass(frozen=True)
class Feature:
    rewrites: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """With their parameters, as typed."""
    against: str = ""
    """A runtime, or a word that `model` takes after the model's name."""
    method: str = ""
    """The workbench's, if the feature is more than its rewrites and the verdict."""


def features(name: str) -> dict[str, Feature]:
    middle = (
        "/blocks/blocks.3/blocks.3.1/Add_output_0"
        if name == SMALL
        else "/network/transformer/h.2/Add_1_output_0"
    )
    own = {
        SMALL: {
            "`resize`, `fold-preprocessing`": Feature(
                {"opset": {"version": "18"}, "mean-std": {}, "resize": {}, "fold-preprocessing": {}}
            )
        },
        DECODER: {"A pattern: `gelu`": Feature({"opset": {"version": "20"}, "gelu": {}})},
    }
    return {
        "The search, on onnxsim's output": Feature(against="simplified"),
        "`simplify`": Feature(method="simplify"),
        "`float16`, with its layers ranked": Feature({"float16": {}}),
        "`int8`, with its layers ranked": Feature({"int8": {}}),
        "Scan": Feature(method="scan"),
        "Cost, counted and timed": Feature(method="profile"),
        "A reference: the optimised runtime": Feature(against="runtime:optimize"),
        "Reproducer": Feature(against="faulty", method="reproducer"),
        "`cut`": Feature({"cut": {"outputs": middle}}),
        "`sizes`": Feature({"sizes": {"shapes": "batch=2"}}),
        "`opset`": Feature({"opset": {"version": "21"}}),
        **own[name],
    }


def _settings(path: Path, feature: Feature) -> dict[str, Any]:
    """The decoder gets made-up inputs."""
    settings = {"sample": photo("chelsea.png"), "preprocessing": "torchvision"} if path.stem == SMALL else {}
    if feature.against:
        is_runtime = feature.against.startswith("runtime:")
        settings["against"] = (
            feature.against if is_runtime else model(path.parent, f"{path.stem} {feature.against}")
        )
    return settings


def arguments(path: Path, feature: Feature) -> list[str | Path]:
    """Those of the `mowork` command."""
    settings = _settings(path, feature)
    against = [settings.pop("against")] if feature.against else []
    command = "diff" if against else feature.method if feature.method in ("scan", "profile") else "rewrite"
    words = [command, path, *against, *(f"--{key}={value}" for key, value in settings.items())]
    for rewrite, parameters in feature.rewrites.items():
        words += ["--apply", rewrite, *map("=".join, parameters.items())]
    return words + {"simplify": ["--simplify"], "reproducer": ["--reproducer=out"]}.get(feature.method, [])


def _switch_on(bench: Any, feature: Feature) -> None:
    for rewrite, parameters in feature.rewrites.items():
        assert bench.enable(rewrite, **parameters).matches(rewrite).applied, bench.matches(rewrite)
    if feature.method == "simplify":
        bench.simplify()


def python(path: Path, feature: Feature) -> Result:
    """The result as a cell prints it, and then a report of it."""
    from mowork import Workbench
    from mowork.ui import report  # noqa: F401

    def work() -> Workbench:
        _switch_on(bench := Workbench(path, **settings), feature)
        repr(getattr(bench, feature.method if feature.method in ("scan", "profile") else "compare")())
        if feature.method == "reproducer":
            bench.reproducer("out")
        bench.colour_by = "scan" if feature.method == "scan" else None
        return bench

    settings = _settings(path, feature)
    seconds, bench = timed(work)
    assert (bench.compare().verdict in ("identical", "close", "changed")) != (feature.against == "faulty")
    return {"Python": seconds, "Report": seconds + timed(lambda: bench.report("report.html"))[0]}


def widget(path: Path, feature: Feature) -> Result:
    """Until the kernel has nothing left to do for it. No browser paints it."""
    from mowork import Workbench
    from mowork.ui.widget import widget_of

    def work() -> None:
        shown = widget_of(bench := Workbench(path, **settings))
        shown.context.perform("", "", lambda: _switch_on(bench, feature))
        clicks = {
            "scan": [("tab", "Scan")],
            "profile": [("tab", "Cost"), ("time",)],
            "reproducer": [("reproducer",)],
        }
        for click in clicks.get(feature.method, []):
            shown.click(*click)
        assert shown.scheduler.wait_until_idle(600)
        assert shown.context.view.comparison and "mw-message error" not in shown.context.message.value

    settings = _settings(path, feature)
    return {"Widget": timed(work)[0]}


if __name__ == "__main__":
    folder, name, title, interface = sys.argv[1:]
    source = model(Path(folder).absolute(), name)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(json.dumps({"python": python, "widget": widget}[interface](source, features(name)[title])))
