from argparse import Namespace

from mowork.commands.opening import open_workbench
from mowork.commands.results import give
from mowork.errors import MoworkError


def run(args: Namespace) -> int:
    if args.top < 0:
        raise MoworkError(f"--top is a number of rows, and cannot be {args.top}.")
    bench = open_workbench(args)
    profile = bench.profile(seconds=args.seconds, threads=args.threads)
    give(bench, args, lambda: profile.text(args.top), profile.json)
    return 3 if args.seconds and not all(side.timing for side in profile.sides) else 0
