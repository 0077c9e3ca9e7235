"""Run the benchmarks, and put their tables into the manual."""

import argparse
import compileall
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks import interfaces, layers, narrowing, pictures
from benchmarks.jobs import Result, memory, timed
from benchmarks.models import model

DOCS = Path(__file__).parent.parent / "docs"
TABLES = ("peers", "promises", "features", "interfaces", "growth", "layers", "narrowing")
REPORT_IN_0_1_0 = {"ResNet-50": 2.1, "ViT": 5.5, "Piper": 17}
"""Seconds, on the machine that the manual names."""
_GROWTH = "Ten times the nodes; goal 12×"
PACKAGES = (
    "onnxruntime",
    "netron",
    "ai-edge-model-explorer",
    "onnx-graphsurgeon",
    "polygraphy",
    "onnxscript",
    "onnxsim",
    "onnxslim",
)
# No host name resolves, so no page can report home.
CHROMIUM_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
Measure = Callable[[Path], Result]


def _script(module: str, *arguments: str | Path) -> Result:
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    result: Result = json.loads(done.stdout.splitlines()[-1])
    return result


job = partial(_script, "jobs")


def _seconds(program: str, *arguments: str | Path, exit_code: int = 0) -> float:
    command = [Path(sys.executable).with_name(program), *arguments]
    with tempfile.TemporaryDirectory() as folder:
        seconds, code = timed(lambda: subprocess.call(command, cwd=folder, stdout=subprocess.DEVNULL))
    assert code == exit_code, f"{program} exited with {code}"
    return seconds


def process(program: str, *arguments: str | Path, exit_code: int = 0) -> Result:
    """A whole command: its time, and the peak memory of all its processes. Sampling that would slow the timed run."""
    seconds, peak = _seconds(program, *arguments, exit_code=exit_code), 0
    command = [Path(sys.executable).with_name(program), *arguments]
    with (
        tempfile.TemporaryDirectory() as folder,
        psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as child,
    ):
        while child.poll() is None:
            peak = max(peak, memory(child))
            time.sleep(0.01)
    return {"seconds": seconds, "detail": f"{peak / 1e6:.0f} MB"}


class Run:
    def __init__(self, folder: Path, repeats: int, only: str, browser: Browser) -> None:
        self.folder, self.model = folder, partial(model, folder)
        self.repeats, self.only, self.browser = repeats, only, browser

    def medians(self, tools: Mapping[str, Measure], name: str) -> dict[str, Result]:
        """The tools take turns, so that a busy moment on the machine falls on all of them."""
        path = self.model(name)
        rounds = [{tool: measure(path) for tool, measure in tools.items()} for _ in range(self.repeats)]
        return {tool: sorted((r[tool] for r in rounds), key=_total)[self.repeats // 2] for tool in tools}

    def peers(self) -> Iterator[list[str]]:
        yield ["Work", "Model", "mowork", "Peers, fastest first", "Ratio", "Goal"]
        drawing = {
            "mowork": partial(pictures.picture_mowork, self.browser),
            "Netron": partial(pictures.picture_netron, self.browser),
            "Model Explorer": partial(pictures.picture_model_explorer, self.browser),
        }
        toggling = {
            "mowork": partial(job, "toggle_mowork"),
            "GraphSurgeon": partial(job, "toggle_graphsurgeon"),
        }
        searching = toggling | {"mowork": partial(job, "toggle_and_search_mowork")}
        diverging = {
            "mowork": lambda path: process(
                "mowork", "diff", path, self.model("ResNet-50 faulty"), exit_code=1
            ),
            "Polygraphy": self._polygraphy,
        }
        folding = {
            tool: partial(job, f"fold_{tool}") for tool in ("mowork", "onnxscript", "onnxsim", "onnxslim")
        }
        contests: list[tuple[str, Any, tuple[str, ...], int]] = [
            ("First picture", drawing, ("ResNet-50", "Kokoro", "Piper"), 5),
            ("Toggle to the samples' verdict", toggling, ("ResNet-50", "ViT"), 30),
            ("Toggle with the search", searching, ("ResNet-50", "ViT"), 10),
            ("First divergence", diverging, ("ResNet-50",), 6),
            ("Load and simplify", folding, ("ResNet-50", "ViT"), 4),
        ]
        for work, tools, names, goal in contests:
            for name in names if re.search(self.only, work, re.I) else ():
                results = self.medians(tools, name)
                ours = results.pop("mowork")
                ranked = sorted(results.items(), key=lambda item: _total(item[1]))
                ratio = _total(ranked[0][1]) / _total(ours)
                theirs = "; ".join(f"{tool} {_show(result)}" for tool, result in ranked)
                yield [
                    work,
                    name,
                    _show(ours),
                    theirs,
                    f"**{ratio if ratio >= goal else min(ratio, goal - 0.1):.1f}×**",  # A miss never rounds up.
                    f"{goal}×" + (", missed" if ratio < goal else ""),
                ]

    def _polygraphy(self, path: Path) -> Result:
        """It runs one model at a time: the first run saves every tensor, and the second compares with them."""
        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/inputs.json", f"{folder}/outputs.json"]
            common = ["--onnxrt", "--onnx-outputs", "mark", "all"]
            first = process(
                "polygraphy", "run", path, *common, "--save-inputs", files[0], "--save-outputs", files[1]
            )
            loading = ["--load-inputs", files[0], "--load-outputs", files[1], "--fail-fast"]
            second = process(
                "polygraphy", "run", self.model("ResNet-50 faulty"), *common, *loading, exit_code=1
            )
        peak = max(first["detail"], second["detail"], key=lambda text: float(text.split()[0]))
        return {"seconds": first["seconds"] + second["seconds"], "detail": peak}

    def promises(self) -> Iterator[list[str]]:
        yield ["Work", "Model", "Time"]
        works: list[tuple[str, str, Measure]] = [
            (
                "Repaint after a click back to a state already seen",
                "ResNet-50",
                partial(pictures.toggle_back, self.browser),
            ),
            (
                "Each of a hundred toggles, with picture and verdict",
                "ResNet-50",
                partial(job, "hundred_toggles"),
            ),
            ("Open, apply `relu1` and draw, with mapped weights", "2.4 GB", partial(job, "mapped_weights")),
            (
                "`mowork draw`, whole process",
                "Piper",
                lambda path: process("mowork", "draw", path, "-o", "out.svg"),
            ),
            (
                "`mowork rewrite --apply fold-batchnorm`, checked and saved, whole process",
                "ResNet-50",
                lambda path: process(
                    "mowork", "rewrite", path, "--apply", "fold-batchnorm", "-o", "out.onnx"
                ),
            ),
        ]
        for work, name, measure in works:
            if re.search(self.only, work, re.I):
                yield [work, name, _show(self.medians({"": measure}, name)[""])]
        if re.search(self.only, "help", re.I):
            yield ["`mowork --help`", "", _show(process("mowork", "--help"))]

    def features(self) -> Iterator[list[str]]:
        if not re.search(self.only, "features", re.I):
            return
        names = ("ResNet-50", "ViT", "MiniLM", "Kokoro", "Piper", "5,000 nodes", "50,000 nodes")
        results = {name: job("features", self.model(name)) for name in names}
        yield ["Seconds", *results[names[0]], "Report, beside 0.1.0; goal 4×"]
        for name, result in results.items():
            ratio = REPORT_IN_0_1_0.get(name, 0) / result["Report"]
            beside = f"**{ratio:.1f}×**" + ", missed" * (ratio < 4) if ratio else ""
            yield [name, *(f"{value:.2f}" for value in result.values()), beside]
        few, many = (results[name] for name in names[-2:])
        yield [_GROWTH, *(_growth(few[key], many[key]) for key in few if key != "Report, MB"), "", ""]

    def interfaces(self) -> Iterator[list[str]]:
        columns = ("Python", "Widget", "Command", "Report")
        yield ["Model", "Seconds", *columns]
        for name in (interfaces.SMALL, interfaces.DECODER):
            for title, feature in interfaces.features(name).items():
                if re.search(self.only, f"{name} {title}", re.I):
                    arguments = interfaces.arguments(self.model(name), feature)
                    code = int(feature.against == "faulty")
                    found = {"Command": _seconds("mowork", *arguments, exit_code=code)}
                    for interface in ("python", "widget"):
                        found |= _script("interfaces", self.folder, name, title, interface)
                    yield [name, title, *(f"{found[column]:.1f}" for column in columns)]

    def growth(self) -> Iterator[list[str]]:
        if re.search(self.only, "growth", re.I):
            names = ("300 nodes", "3,000 nodes")
            few, many = results = [job("analyses", self.model(name)) for name in names]
            yield ["Seconds", *few]
            for name, result in zip(names, results, strict=True):
                yield [name, *(f"{value:.2f}" for value in result.values())]
            yield [_GROWTH, *(_growth(few[key], many[key]) for key in few)]

    def layers(self) -> Iterator[list[str]]:
        if re.search(self.only, "layers", re.I):
            yield from layers.rows(self.model("ResNet-18"))

    def narrowing(self) -> Iterator[list[str]]:
        return narrowing.rows(self.folder, self.only)


def _growth(few: float, many: float) -> str:
    return f"**{many / few:.1f}×**" + ", missed" * (many / few > 12)


def _total(result: Result) -> float:
    return float(result["seconds"])


def _show(result: Result) -> str:
    seconds = _total(result)
    shown = f"{seconds * 1000:.0f} ms" if seconds < 0.1 else f"{seconds:.2f} s"
    return f"{shown} ({result['detail']})" if "detail" in result else shown


def _table(rows: Iterator[list[str]]) -> str:
    lines = []
    for row in rows:
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], flush=True)
    return "\n".join([*lines[:1], "|---" * (lines[0].count("|") - 1) + "|", *lines[1:]]) if lines else ""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument(
        "--models",
        type=Path,
        default=platformdirs.user_cache_path("mowork-bench"),
        help="where models are kept",
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--only", default="", help="a pattern for the work to measure; the manual is then left alone"
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="those to measure")
    args = parser.parse_args()
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", POLYGRAPHY_AUTOINSTALL_DEPS="0"
    )
    compileall.compile_dir(DOCS.parent / "mowork", quiet=1)  # As pip has done for the peers.
    chromium = (
        os.environ.get("CHROMIUM")
        or shutil.which("chromium")
        or sys.exit("Install Chromium, or set CHROMIUM.")
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        run = Run(args.models.absolute(), args.repeats, args.only, browser)
        parts = {key: _table(getattr(run, key)()) for key in args.tables}
        parts["machine"] = (
            f"{os.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, "
            f"{platform.system()}, Python {platform.python_version()}, "
            f"headless Chromium {browser.version.split('.')[0]}; "
            f"{', '.join(f'{package} {version(package)}' for package in PACKAGES)}. Medians of {args.repeats}."
        )
    for page in () if args.only else DOCS.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        for key, part in parts.items():
            head, marker, rest = text.partition(f"<!-- {key} -->\n")
            text = f"{head}{marker}{part}\n{rest[rest.index('<!-- end -->') :]}" if marker else text
        page.write_text(text, encoding="utf-8")


main()
