from argparse import Namespace

from mowork.analysis.numeric.comparison import Verdict
from mowork.commands.opening import open_workbench
from mowork.commands.results import tell
from mowork.errors import MoworkError, listed
from mowork.messages import warn


def run(args: Namespace) -> int:
    bench = open_workbench(args)
    if not (args.apply or args.recipe or args.simplify):
        raise MoworkError(
            f"Give --simplify, --recipe FILE, or --apply with one of: {listed(bench.rewrites, 30)}."
        )
    idle = bench.state.history.idle
    for step in idle:
        warn(f"{step.rewrite.name} changed nothing: {step.idle_because}.", stacklevel=1)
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
        warn("the model was not saved. --force saves it regardless.", stacklevel=1)
    return int(failed)
