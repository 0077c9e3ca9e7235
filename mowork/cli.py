"""The `mowork` command's arguments. The work is in `commands`, imported late so that `--help` is instant."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module

from mowork.commands import own_process, tensor
from mowork.errors import MoworkError
from mowork.messages import listening, say, working
from mowork.version import __version__

_MODEL = "an ONNX, TensorFlow or TFLite model, or example:NAME"
_AGAINST = (
    "what should agree with A: a model, saved outputs (an .npz file or a test-data folder), FILE.py:NAME for a "
    "PyTorch module or a function, or a runtime, as in runtime:optimize or runtime:CUDA"
)
_TAKE_SETTINGS = ("--apply", "--preprocessing", "--against-preprocessing", "--shapes", "--ranges")
_RANGES = "what the inputs can hold: x[0,1],ids[0,999] or x=0..1"
_LAB_OPTIONS = "Give JupyterLab's own options as --port=8890."
_EXIT_CODES = "Exit code: 0 if all is well, 1 if the verdict is suspect or diverged, 2 for bad input"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    if argv is None:
        own_process.tune(_complain)
    args, others = parser.parse_known_args(_join_parameters(sys.argv[1:] if argv is None else argv))
    if others and args.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.others = others
    if "provider" in args:  # It will run models, so the worker starts while the graph libraries load.
        import_module("mowork.workers").ONNX_RUNTIME.warm_up()
    try:
        if argv is None and args.command not in ("tensor", "lab"):
            own_process.import_onnx_ir()
        with listening(_complain), nullcontext() if args.command == "lab" else working():
            return int(import_module(f"mowork.commands.{args.command}").run(args))
    except MoworkError as error:
        _complain(error)
        return 2
    except KeyboardInterrupt:
        _complain("interrupted.")
        return 130


def _complain(message: object) -> None:
    say(f"mowork: {message}", sys.stderr)


def _parser() -> argparse.ArgumentParser:
    purpose = "See what a graph rewrite does to a neural network."
    parser = argparse.ArgumentParser("mowork", description=purpose)
    parser.add_argument("--version", action="version", version=f"mowork {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, epilog: str = "") -> argparse.ArgumentParser:
        sentence = about.capitalize() + "."
        return commands.add_parser(name, help=about, description=sentence, epilog=epilog, allow_abbrev=False)

    lab = command("lab", "open the workbench and the course in JupyterLab", _LAB_OPTIONS)
    add = lab.add_argument
    add("model", nargs="?", metavar="MODEL", help=_MODEL)
    add("--dir", default="mowork-notebooks", help="the folder for the notebooks (default: %(default)s)")

    rewrite = command("rewrite", "apply rewrites, check the result and save it", f"{_EXIT_CODES}.")
    add = rewrite.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    add("-o", "--output", metavar="OUT", help="where to save the model; without it, only check")
    add(
        "--force", action="store_true", help="save even if it is suspect or diverged, or an edit is unchecked"
    )
    add(
        "--strict",
        action="store_true",
        help="also fail if a rewrite changes nothing, or an edit could not be checked",
    )
    add("--save-recipe", metavar="FILE", help="write the recipe as JSON")
    _add_recipe(rewrite)
    _add_check(rewrite)

    diff = command(
        "diff",
        "compare a model with a second one, or with a reference",
        f"{_EXIT_CODES}, 3 if a model cannot run.",
    )
    diff.add_argument("model", metavar="A", help=_MODEL)
    diff.add_argument("against", metavar="B", help=_AGAINST)
    _add_check(diff)

    about = "Exit code: 0 if all is finite, 1 if there is a NaN or an infinity, 2 for bad input."
    scan = command("scan", "find the first not-a-number, and what float16 cannot hold", about)
    scan.add_argument("model", metavar="MODEL", help=_MODEL)
    _add_sample(scan)
    scan.add_argument("--ranges", help=_RANGES)
    _add_recipe(scan)
    _add_results(scan)

    about = "Exit code: 0 if all is well, 2 for bad input, 3 if a model could not be timed."
    profile = command("profile", "count and time a model, before and after", about)
    add = profile.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    add("against", nargs="?", metavar="B", help="a second model, as the side after")
    add("--seconds", type=float, default=3, help="how long to time for (default: 3); 0 only counts")
    add("--threads", type=int, help="the runtime's threads (default: one for each core)")
    add("--top", type=int, default=10, metavar="N", help="rows in each table (default: 10)")
    _add_recipe(profile)
    _add_sample(profile)
    _add_results(profile)

    draw = command("draw", "draw a model, or what changes in it")
    add = draw.add_argument
    add("model", metavar="MODEL", help=_MODEL)
    add("-o", "--output", metavar="FILE", required=True, help="an .svg, .png, .pdf or .dot file")
    add("--against", metavar="B", help="a second model to draw the diff with")
    add("--view", default="diff", help="diff (the default), before, after or side-by-side")
    add("--at", metavar="NAME", help="the group, Loop, If or node to open")
    add("--theme", default="light", help="light (the default) or dark")
    about = "error, sqnr, scan, time, flops, memory, weights, or a FILE.json of {node name: number}"
    add("--colour-by", "--color-by", metavar="WHAT", help=about)
    _add_sample(draw)
    add("--sizes", action="store_true", help="run a made-up input for the sizes that inference cannot tell")
    _add_recipe(draw)

    about = "what the caller does for the original model: a preset, a config file or folder, KEY=VALUE ..."
    for subcommand in (rewrite, diff, scan, profile, draw):
        subcommand.add_argument("--preprocessing", metavar="PRESET", help=about)
    for subcommand in (rewrite, diff, profile):
        about = "an execution provider (default: the CPU's); repeat it for more"
        subcommand.add_argument("--provider", action="append", help=about)
    for subcommand in (diff, draw, profile):
        about = "the same for B, if B does not record it and differs from A"
        subcommand.add_argument("--against-preprocessing", metavar="PRESET", help=about)
    tensor.add_arguments(command("tensor", "turn pictures into a tensor file"))

    course = command("course", "run the lessons and export them as offline web pages")
    course.add_argument("-o", "--output", metavar="FOLDER", required=True, help="where to write the pages")
    return parser


def _add_recipe(parser: argparse.ArgumentParser) -> None:
    add_repeatable = partial(parser.add_argument, action="append", default=[])
    about = "a rewrite, then its parameters as KEY=VALUE ...; repeat it for more"
    add_repeatable("--apply", metavar="NAME", help=about)
    about = "switch on every rewrite that keeps the outputs, the interface and the opset"
    parser.add_argument("--simplify", action="store_true", help=about)
    parser.add_argument("--recipe", metavar="FILE", help="a saved recipe")
    add_repeatable("--define", metavar="FILE", help="a Python file that defines your own rewrites")


def _add_sample(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--sample",
        action="append",
        help="a picture, an .npz or .pb file, or a folder (default: random inputs)",
    )
    add("--shapes", help="sizes for free dimensions: 1,3,224,224 or ids[1,64],mask[1,64] or batch=4")


def _add_check(parser: argparse.ArgumentParser) -> None:
    _add_sample(parser)
    add = parser.add_argument
    add("--ranges", help=_RANGES)
    add("--labels", metavar="FILE", help="class names for the report")
    add("--tolerance", type=float, help="in place of each float type's default")
    add("--optimize", action="store_true", help="run with ONNX Runtime's graph optimisation")
    add(
        "--no-search",
        action="store_true",
        help="run the samples alone, with no search for inputs that break an edit",
    )
    about = "write the inputs on which the outputs differ, if there are any; --sample reads them back"
    add("--counterexample", metavar="FILE.npz", help=about)
    add(
        "--reproducer", metavar="FOLDER", help="write the first divergence alone, with a script that shows it"
    )
    _add_results(parser)


def _add_results(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--report", metavar="FILE", help="write an HTML report")
    about = "give the result as JSON, on standard output or in FILE.json"
    add("--json", nargs="?", const="-", metavar="FILE", help=about)


def _join_parameters(argv: Sequence[str]) -> list[str]:
    """Let `--apply mean-std preset=imagenet` do without quotes, and keep `--json` from taking a model for its file."""
    joined: list[str] = []
    for word in argv:
        if len(joined) > 1 and joined[-2] in _TAKE_SETTINGS and re.match(r"\w[\w-]*=", word):
            joined[-1] += f" {word}"
        # Or it would pass for an option.
        elif joined[-1:] == ["--ranges"] and re.match(r"-[\d.]|-inf", word):
            joined[-1] += f"={word}"
        else:
            if joined[-1:] == ["--json"] and word != "-" and not word.lower().endswith(".json"):
                joined[-1] = "--json=-"
            joined.append(word)
    return joined
