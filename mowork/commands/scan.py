from argparse import Namespace

from mowork.commands.opening import open_workbench
from mowork.commands.results import say
from mowork.files import write_text


def run(args: Namespace) -> int:
    bench = open_workbench(args)
    scan = bench.scan()
    if args.report:
        bench.colour_by = "scan"
        bench.report(args.report)
    if args.json and args.json != "-":
        write_text(args.json, scan.json() + "\n")
    if args.json == "-":
        print(scan.json())
    else:
        say([repr(scan), *[f"Wrote {args.report}"] * bool(args.report)])
    return int(scan.first_nonfinite is not None)
