from argparse import Namespace

from mowork.commands.opening import open_workbench
from mowork.commands.results import give


def run(args: Namespace) -> int:
    bench = open_workbench(args)
    scan = bench.scan()
    bench.colour_by = "scan"
    give(bench, args, lambda: repr(scan), scan.json)
    return int(scan.first_nonfinite is not None)
