import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from mowork.commands.lab import packaged_notebooks
from mowork.course.export import export
from mowork.messages import say


def run(args: Namespace) -> int:
    index = export(packaged_notebooks(), Path(args.output).expanduser(), partial(say, stream=sys.stdout))
    say(f"Wrote {index}", sys.stdout)
    return 0
