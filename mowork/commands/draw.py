from argparse import Namespace

from mowork import draw
from mowork.workers import ONNX_RUNTIME


def run(args: Namespace) -> int:
    draw.format_of(args.output)
    draw.warm_up()  # The layout worker starts while the graph libraries load.
    from mowork.commands.opening import open_workbench

    with ONNX_RUNTIME.on_demand():  # Only a rewrite that computes constants needs it.
        bench = open_workbench(args)
    bench.draw(args.output, args.view, at=args.at, theme=args.theme, sizes=args.sizes)
    return 0
