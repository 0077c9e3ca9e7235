from argparse import Namespace

from mowork.analysis.numeric.comparison import Verdict
from mowork.commands.opening import open_workbench
from mowork.commands.results import tell


def run(args: Namespace) -> int:
    bench = open_workbench(args)
    tell(bench, args)
    return {Verdict.DIVERGED: 1, Verdict.SUSPECT: 1, Verdict.NOT_RUN: 3}.get(bench.compare().verdict, 0)
