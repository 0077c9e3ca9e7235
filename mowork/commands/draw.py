from argparse import Namespace

from mowork import draw


def run(args: Namespace) -> int:
    draw.format_of(args.output)
    draw.warm_up()  # The layout worker starts while the graph libraries load.
    from mowork.commands.opening import open_workbench

    open_workbench(args).draw(args.output, args.view, at=args.at, theme=args.theme)
    return 0
