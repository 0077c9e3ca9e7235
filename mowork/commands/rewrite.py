import sys
from argparse import Namespace

from mowork.analysis.numeric.comparison import Verdict
from mowork.commands.opening import open_workbench
from mowork.commands.results import tell
from mowork.errors import MoworkError, listed


def run(args: Namespace) -> int:
    bench = open_workbench(args)
    if not args.apply and not args.recipe:
        raise MoworkError(f"Give --recipe FILE, or --apply with one of: {listed(bench.rewrites, 30)}.")
    steps = bench.state.history.steps
    idle = [step for step in steps if step.idle_because]
    for step in idle:
        print(f"mowork: {step.rewrite.name} changed nothing: {step.idle_because}.", file=sys.stderr)
    result = bench.compare()
    # Without the search, nothing at all is known of the edits in a model that does not run.
    is_unchecked = result.unchecked or (
        args.no_search and result.verdict is Verdict.NOT_RUN and bench.state.history.commits
    )
    failed = (
        result.verdict in (Verdict.DIVERGED, Verdict.SUSPECT)
        or any(step.error or args.strict for step in idle)
        or bool(is_unchecked and (args.strict or args.output))
    )
    saved = bench.save(args.output, force=args.force) if args.output and (args.force or not failed) else None
    if args.save_recipe:
        bench.recipe.save(args.save_recipe)
    tell(bench, args, saved)
    if args.output and not saved:
        print("mowork: the model was not saved. --force saves it regardless.", file=sys.stderr)
    return int(failed)
