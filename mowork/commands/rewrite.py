import sys
from argparse import Namespace

from mowork.analysis.numeric.comparison import Verdict
from mowork.commands.opening import open_workbench
from mowork.commands.results import tell
from mowork.errors import MoworkError, listed
from mowork.safeguards import writable


def run(args: Namespace) -> int:
    bench = open_workbench(args)
    if not args.apply and not args.recipe:
        raise MoworkError(f"Give --recipe FILE, or --apply with one of: {listed(bench.rewrites, 30)}.")
    if args.output:
        writable(bench.state, args.output)
    steps = bench.state.history.steps
    idle = [step for step in steps if step.idle_because]
    for step in idle:
        print(f"mowork: {step.rewrite.name} changed nothing: {step.idle_because}.", file=sys.stderr)
    result = bench.compare()
    failed = result.verdict in (Verdict.DIVERGED, Verdict.SUSPECT) or any(
        s.error or args.strict for s in idle
    )
    failed = failed or bool(result.unchecked and (args.strict or (args.output and not args.force)))
    saved = bench.save(args.output, force=args.force) if args.output and (args.force or not failed) else None
    if args.save_recipe:
        bench.recipe.save(writable(bench.state, args.save_recipe))
    tell(bench, args, saved)
    if args.output and not saved:
        print("mowork: the model was not saved. --force saves it regardless.", file=sys.stderr)
    return int(failed)
