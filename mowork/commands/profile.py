from argparse import Namespace

from mowork.commands.opening import open_workbench
from mowork.commands.results import say
from mowork.errors import MoworkError
from mowork.files import write_text


def run(args: Namespace) -> int:
    if args.top < 0:
        raise MoworkError(f"--top is a number of rows, and cannot be {args.top}.")
    bench = open_workbench(args)
    profile = bench.profile(seconds=args.seconds, threads=args.threads)
    if args.report:
        bench.report(args.report)
    if args.json == "-":
        print(profile.json())
    else:
        if args.json:
            write_text(args.json, profile.json() + "\n")
        say([profile.text(args.top), *(f"Wrote {path}" for path in (args.json, args.report) if path)])
    return 3 if args.seconds and not all(side.timing for side in profile.sides) else 0
