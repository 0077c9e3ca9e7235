"""The files that a command writes: none may be one that it reads, or another that it writes."""

from argparse import Namespace
from itertools import combinations
from pathlib import Path

from mowork.errors import MoworkError
from mowork.files import FilesRead, check_not_read, check_target, same_file
from mowork.graph import saving

_TEXT_OUTPUTS = {"json": "--json", "report": "--report", "save_recipe": "--save-recipe"}
_OUTPUTS = {"output": "-o", "counterexample": "--counterexample", **_TEXT_OUTPUTS}
_INPUTS = {
    "model": "source model",
    "against": "second model",
    "recipe": "recipe",
    "define": "--define file",
    "labels": "label file",
    "sample": "sample",
}


def outputs(args: Namespace) -> dict[str, Path]:
    """By the name of the argument."""
    given = {key: getattr(args, key, None) for key in _OUTPUTS}
    return {
        key: Path(path).expanduser() for key, path in given.items() if path and (key, path) != ("json", "-")
    }


def check_outputs(args: Namespace) -> None:
    """All that can be checked before anything is opened."""
    paths, read = outputs(args), _named_inputs(args)
    for key, path in paths.items():
        check_target(path)
        check_not_read(path, read)
        check_target(path, is_text=key in _TEXT_OUTPUTS)
    for one, other in combinations(paths, 2):
        if same_file(paths[one], paths[other]):
            raise MoworkError(
                f"{_OUTPUTS[one]} and {_OUTPUTS[other]} both name {paths[one]}. Give each its own file."
            )
    if args.command == "rewrite" and args.output:
        saving.check_name(args.output)
    if "counterexample" in paths and paths["counterexample"].suffix.lower() != ".npz":
        raise MoworkError("A counterexample is an .npz file. Give a name that ends in .npz.")


def _named_inputs(args: Namespace) -> FilesRead:
    read: FilesRead = {}
    for key, what in _INPUTS.items():
        given = getattr(args, key, None) or []
        read |= {Path(path).expanduser(): what for path in (given if isinstance(given, list) else [given])}
    return read
