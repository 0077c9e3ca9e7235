"""How far verdicts can be trusted: `python -m benchmarks.verdicts {mutants,alarms} MODEL ...`.

`mutants` plants faults, and counts those that are caught.
`alarms` checks right rewrites, and counts those that are not let pass.
"""

import argparse
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx

import mowork
from benchmarks.mutants import Feeds, Mutator, differ, run, session
from benchmarks.optimisers import OPTIMISERS, optimised, title

CAUGHT = ("diverged", "suspect")
PARAMETERS = {"mean-std": {"preset": "imagenet"}, "input-format": {"dtype": "uint8", "layout": "NHWC"}}


def stress_inputs(feeds: Feeds, model: onnx.ModelProto) -> Iterator[Feeds]:
    """The judge's own, which owe nothing to mowork's search."""
    random = np.random.default_rng(1)
    yield feeds
    for scale in (0.1, 10, 1000):
        yield {k: (a * scale).astype(a.dtype) if a.dtype.kind == "f" else a for k, a in feeds.items()}
    for side in (1, 3, 10, 30):
        yield {k: _blocks(random, a.shape, side) if a.dtype == np.uint8 else a for k, a in feeds.items()}
    if any(
        not value.type.tensor_type.shape.dim[0].dim_value
        for value in model.graph.input
        if value.name in feeds
    ):
        yield {key: np.concatenate([array, array]) for key, array in feeds.items()}


def _blocks(random: np.random.Generator, shape: tuple[int, ...], side: int) -> np.ndarray:
    tiles = random.integers(0, 2, shape, np.uint8) * np.uint8(255)
    return tiles.repeat(side, 1).repeat(side, 2)[:, : shape[1], : shape[2]].copy()


def mutants(path: Path, args: argparse.Namespace) -> Counter[str]:
    """Half are planted in the model itself, and half in what an optimiser made of it."""
    counts: Counter[str] = Counter()
    original, first = onnx.load(path), mowork.Workbench(path)
    sample = (
        args.photo if first.caller.pictures and first.caller[first.caller.pictures[0]].is_integer else None
    )
    feeds = first.set_sample(sample).feeds()
    judge = session(original)
    inputs = [(fed, run(judge, fed)) for fed in stress_inputs(feeds, original)]
    seed = zlib.crc32(f"{title(path)} {args.seed}".encode())
    for base in filter(None, [path, optimised(path, OPTIMISERS[seed % len(OPTIMISERS)], args.folder)]):
        for mutant in Mutator(onnx.load(base), feeds, seed := seed + 1).mutants(args.count // 2):
            if args.only not in mutant.node:
                continue
            result = first.open(first.state.original, sample, against=mutant.model).compare()
            second, found = session(mutant.model), result.counterexample
            proven = found is not None and differ(run(judge, found), run(second, found), 1e-4, 1e-6)
            on_sample = differ(inputs[0][1], run(second, feeds))
            matters = (
                proven or on_sample or any(differ(wanted, run(second, fed)) for fed, wanted in inputs[1:])
            )
            blamed = result.first_divergence and result.first_divergence.node
            facts = {
                "caught": result.verdict in CAUGHT,
                "counterexample": proven,
                "exact": blamed == mutant.node,
            }
            group = "change an output" if matters else "not shown to"
            counts.update([group, *(f"{group}: {fact}" for fact, holds in facts.items() if holds)])
            counts.update(
                ["idle on the sample"] * (matters and not on_sample)
                + ["false counterexample"] * (bool(found) and not proven)
            )
            if not all(facts.values()):
                print(
                    f"  {base.name}, {mutant.kind} at {mutant.node} ({group}): {result.verdict}: {result.reason}"
                )
    return counts


def alarms(path: Path, args: argparse.Namespace) -> Counter[str]:
    """An optimiser's output counts as right unless plain ONNX Runtime confirms a counterexample."""
    counts: Counter[str] = Counter()

    def note(what: str, bench: mowork.Workbench, start: float) -> None:
        result = bench.compare()
        counts.update(["checked", str(result.verdict)])
        alarm = result.reason if result.verdict in (*CAUGHT, "not run") else ""
        print(
            f"  {what}: {result.verdict} in {time.perf_counter() - start:.1f} s. {result.tried} {alarm}",
            flush=True,
        )

    bench = mowork.Workbench(path)
    feeds, original = bench.feeds(), onnx.load(path)
    exact = [name for name, rewrite in bench.rewrites.items() if not rewrite.lossy]
    for name in exact if args.only in "built-in" else ():
        parameters = PARAMETERS.get(name, {})
        try:
            if bench.enable(name, **parameters).matches(name).applied:
                note(name, bench, time.perf_counter())
        except mowork.MoworkError:  # These parameters do not suit this model.
            continue
    for tool in OPTIMISERS:
        if args.only in tool and (second := optimised(path, tool, args.folder)) and _runs(second, feeds):
            start, pair = time.perf_counter(), mowork.Workbench(path, against=second)
            found = pair.compare().counterexample
            if found and differ(run(original, found), run(onnx.load(second), found), 1e-2, 1e-3):
                counts.update(["wrong output of an optimiser"])
                print(f"  {tool} is wrong, as plain ONNX Runtime confirms: {pair.compare().reason}")
            else:
                note(tool, pair, start)
    return counts


def _runs(path: Path, feeds: Feeds) -> bool:
    with suppress(Exception):
        return run(session(onnx.load(path), optimize=True), feeds) is not None
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["mutants", "alarms"])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument(
        "--folder", type=Path, default=Path("build/optimised"), help="for the optimisers' output"
    )
    parser.add_argument("--photo", help="the sample for models that take whole pixels")
    parser.add_argument("--count", type=int, default=24, help="mutants for each model")
    parser.add_argument("--only", default="", help="part of the name of a mutant's node, or of a tool")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    total: Counter[str] = Counter()
    for path in args.models:
        print(title(path), flush=True)
        total += (mutants if args.job == "mutants" else alarms)(path, args)
    print(*(f"{count:5} {what}" for what, count in sorted(total.items())), sep="\n")


if __name__ == "__main__":
    main()
