from argparse import Namespace
from pathlib import Path

from mowork.commands.lab import packaged_notebooks
from mowork.course.export import export


def run(args: Namespace) -> int:
    index = export(packaged_notebooks(), Path(args.output).expanduser(), lambda line: print(line, flush=True))
    print(f"Wrote {index}")
    return 0
