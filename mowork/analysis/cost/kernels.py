"""Which of a model's nodes each kernel of the runtime's optimised graph stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir

from mowork.graph import Snapshot, bodies, is_op, name, reachable, reads
from mowork.graph.protos import body_protos
from mowork.graph.topology import producers
from mowork.graph.traits import data_tensors

_NCHWC = "com.microsoft.nchwc"
_SUFFIX = re.compile(r"(/\w+Fusion/?|_quant)?(_token_\d+)?$")


def name_kernels(optimised: onnx.GraphProto, profiled: Iterable[tuple[str, str]]) -> None:
    """Give nameless kernels the profiler's names for them. `profiled` has names and operators, in running order."""
    kernels = _all_kernels(optimised)
    known = {kernel.name for kernel in kernels}
    nameless = [kernel for kernel in kernels if not kernel.name]
    names = [(key, op_type) for key, op_type in profiled if key not in known]
    if [kernel.op_type for kernel in nameless] == [op_type for _, op_type in names]:
        for kernel, (key, _) in zip(nameless, names, strict=True):
            kernel.name = key


def _all_kernels(optimised: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [kernel for graph in (optimised, *body_protos(optimised.node)) for kernel in graph.node]


def map_kernels(model: Snapshot, optimised: onnx.GraphProto) -> dict[str, list[str]]:
    """Node names by kernel name. Nodes that the runtime computed while loading are in no kernel.

    A kernel keeps the name of one of its nodes, or that of its last node's output. It also stands for the nodes
    that lead up to those and are in no other kernel. One that the runtime added belongs to its neighbour.
    """
    kernels = _all_kernels(optimised)
    writers = {output: index for index, kernel in enumerate(kernels) for output in kernel.output if output}
    claims = [list(_by_name(model, kernel)) for kernel in kernels]
    claimed = {node for nodes in claims for node in nodes}
    for index, kernel in enumerate(kernels):
        # A change of layout takes over the output's name from the kernel that computed it.
        source = writers.get(kernel.input[0], index) if kernel.op_type == "ReorderOutput" else index
        made = producers(model.values.get(output) for output in kernel.output if output)
        claims[source] += [node for node in made if node not in claimed]
        claimed.update(made)

    data = data_tensors(model)

    def fused_producers(node: ir.Node) -> list[ir.Node]:
        values = (v for v in reads(node) if v.name in data or v.graph is not model.graph)
        return [p for p in producers(values) if p not in claimed and _may_be_fused(p, node)]

    for kernel, nodes in zip(kernels, claims, strict=True):
        # What is missing before a node that runs as written was dropped, as a repeat or as having no effect.
        if [(node.name, node.op_type) for node in nodes] != [(kernel.name, kernel.op_type)]:
            nodes[:] = reachable(nodes, fused_producers)
            claimed.update(nodes)

    readers = defaultdict(list)
    for index, kernel in enumerate(kernels):
        for tensor in filter(None, kernel.input):
            readers[tensor].append(index)
    for index, kernel in reversed(list(enumerate(kernels))):
        if kernel.op_type != "ReorderOutput":
            later = (claims[reader] for output in kernel.output for reader in readers[output])
            claims[index] = claims[index] or next(filter(None, later), [])
    for index, kernel in enumerate(kernels):
        earlier = (claims[writers[tensor]] for tensor in kernel.input if tensor in writers)
        claims[index] = claims[index] or next(filter(None, earlier), [])

    order = {key: index for index, key in enumerate(model.by_name)}
    named = zip((kernel.name for kernel in kernels), claims, strict=True)
    return {key: sorted(map(name, nodes), key=order.__getitem__) for key, nodes in named}


def _may_be_fused(producer: ir.Node, node: ir.Node) -> bool:
    return producer.graph is node.graph and not is_op(producer, "Constant") and not bodies(producer)


def _by_name(model: Snapshot, kernel: onnx.NodeProto) -> Iterator[ir.Node]:
    if kernel.domain == _NCHWC and kernel.name.endswith("_nchwc"):
        yield from _blocked_nodes(model, kernel)
    elif node := model.by_name.get(kernel.name) or model.by_name.get(_SUFFIX.sub("", kernel.name, count=1)):
        yield node
        if kernel.op_type.startswith("QLinear") and kernel.op_type != node.op_type:
            yield from _up_to_quantiser(node)


def _up_to_quantiser(node: ir.Node) -> list[ir.Node]:
    """A quantised kernel does the activation and the QuantizeLinear that follow its node."""
    found = [_sole_reader(node)]
    if found[0] and is_op(found[0], "Relu", "Clip"):
        found.append(_sole_reader(found[0]))
    return list(filter(None, found)) if is_op(found[-1], "QuantizeLinear") else []


def _blocked_nodes(model: Snapshot, kernel: onnx.NodeProto) -> Iterator[ir.Node]:
    """An NCHWc kernel is named after a tensor. A Conv may since have taken in a sum, and then an activation."""
    tensors = kernel.name.removesuffix("_nchwc"), re.sub("_(bn|mul)_nchwc$", "", kernel.name)
    if not (found := producers(map(model.values.get, tensors))):
        return
    yield (node := found[0])
    has_sum = len(kernel.input) > 3 and kernel.input[3]
    if has_sum and (adder := _sole_reader(node)) and is_op(adder, "Add", "Sum"):
        yield (node := adder)
    activation = next((a.s.decode() for a in kernel.attribute if a.name == "activation"), "")
    if not is_op(node, activation) and (last := _sole_reader(node)) and is_op(last, activation):
        yield last


def _sole_reader(node: ir.Node) -> ir.Node | None:
    """Behind any Identity or Dropout, which the runtime removes first."""
    readers = node.outputs[0].consumers()
    if len(readers) != 1:
        return None
    return _sole_reader(readers[0]) if is_op(readers[0], "Identity", "Dropout") else readers[0]
