"""Random models, dense in the patterns that rewrites look for and in the traps beside them.

Every activation has the shape [N, 3, 3, 3], so any block fits after any other.
"""

import numpy as np
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

FLOAT, SHAPE = TensorProto.FLOAT, ["N", 3, 3, 3]
ORDERS = [[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2]]
# Among them, names that mowork would choose for nodes and tensors of its own.
NODE_NAMES = ["", "", "", "twin", "twin_2", "twin_Relu1", "t1", "x"]


def models():
    return st.integers(0, 2**32).map(random_model)


def random_model(seed, scope=None):
    """`scope` is a kind of Scope with further blocks."""
    return _Model(np.random.default_rng(seed)).proto(scope or Scope)


def _info(name, kind=FLOAT, shape=SHAPE):
    return helper.make_tensor_value_info(name, kind, shape)


class _Model:
    def __init__(self, rng):
        self.rng, self.count = rng, 0
        self.ir_version, self.opset = self.pick([(3, 9), (4, 10), (6, 11), (8, 13), (8, 18), (10, 21)])
        self.initializers, self.functions = [], []
        self.inputs = [_info("x"), _info("flag", TensorProto.BOOL, [])]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def name(self):
        self.count += 1
        return self.pick(["t{}", "{}", "scope/t{}:0"]).format(self.count)

    def proto(self, kind):
        scope = kind(self, ["x"]).fill(self.rng.integers(2, 10))
        outputs = dict.fromkeys(
            [scope.made[-1], *(self.pick(scope.made) for _ in range(self.pick([0, 1, 3])))]
        )
        nodes = self.pick([scope.nodes, scope.nodes, scope.nodes[::-1]])
        graph = helper.make_graph(nodes, "g", self.inputs, list(map(_info, outputs)), self.initializers)
        return helper.make_model(
            graph, ir_version=self.ir_version, opset_imports=self.imports(), functions=self.functions
        )

    def imports(self):
        return [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]


class Scope:
    def __init__(self, model, visible, depth=0, in_function=False):
        self.model, self.pick, self.depth, self.in_function = model, model.pick, depth, in_function
        self.visible, self.made, self.nodes, self.shared = list(visible), [], [], {}

    def blocks(self):
        blocks = [self.clamp, self.clamp, self.conv, self.conv, self.transposes, self.copy, self.scale]
        return [*blocks, self.add, self.reshape]

    def fill(self, count):
        blocks = self.blocks() + ([self.branch, self.loop, self.call] if self.depth < 2 else [])
        for _ in range(count):
            self.pick(blocks)(self.pick([self.visible[-1], self.pick(self.visible)]))
        return self

    def node(self, op_type, *inputs, **attributes):
        output, name = self.model.name(), self.pick(NODE_NAMES)
        unused = all(node.name != name for node in self.nodes) and not self.in_function
        self.nodes.append(helper.make_node(op_type, inputs, [output], name if unused else "", **attributes))
        return output

    def step(self, op_type, *inputs, **attributes):
        self.made.append(self.node(op_type, *inputs, **attributes))
        self.visible.append(self.made[-1])
        return self.made[-1]

    def constant(self, values, dtype=np.float32):
        array, model = np.asarray(values, dtype), self.model
        key = array.shape, array.dtype, array.tobytes()
        form = self.pick(["shared"] * 4 + ["initializer"] * 6 + ["node", "node", "computed", "default"])
        if form == "shared" and key in self.shared:
            return self.shared[key]
        if form == "computed" and dtype == np.float32:
            name = self.node("Neg", self.constant(-array))
        elif form == "node" or self.in_function:
            name = self.node("Constant", value=numpy_helper.from_array(array))
        else:
            name = model.name()
            model.initializers.append(numpy_helper.from_array(array, name))
            if form == "default" or model.ir_version < 4:
                model.inputs.append(_info(name, model.initializers[-1].data_type, array.shape))
        self.shared[key] = name
        return name

    def noise(self, *shape):
        return np.random.default_rng(self.pick([0, 1, 2])).standard_normal(shape)

    def clamp(self, x):
        lower, upper = self.pick([(-1, 1), (-1, 1), (-1, 1), (0, 6), (1, -1), (-1, [1, 1, 2])])
        halves = [("Min", upper), ("Max", lower)][:: self.pick([1, -1])]
        for op_type, bound in (halves * 2)[: self.pick([2, 2, 2, 3])]:
            bounds = self.constant(np.ones(self.pick([(), (), (1,), (3, 1, 1)])) * bound)
            extra = self.pick([[]] * 6 + [[self.pick(self.visible)]])
            x = self.step(op_type, *[x, bounds, *extra][:: self.pick([1, -1])])
            if self.pick([False, False, False, True]):
                x = self.step("Transpose", x, perm=self.pick(ORDERS))

    def conv(self, x):
        size, group = self.pick([1, 3]), self.pick([1, 1, 3])
        weights = [self.noise(3, 3 // group, size, size) / size, self.noise(3)][: self.pick([1, 2])]
        op_type = self.pick(["Conv", "Conv", "ConvTranspose"])
        x = self.step(op_type, x, *map(self.constant, weights), group=group, pads=[size // 2] * 4)
        for _ in range(self.pick([0, 1, 1, 2])):
            statistics = [self.noise(3), self.noise(3), self.noise(3), self.noise(3) ** 2 + 0.5]
            x = self.step("BatchNormalization", x, *map(self.constant, statistics))

    def transposes(self, x):
        for _ in range(self.pick([2, 3])):
            x = self.step("Transpose", x, perm=self.pick(ORDERS))

    def copy(self, x):
        for _ in range(self.pick([1, 2])):
            op_type, attributes = self.pick(
                [("Identity", {})] * 3 + [("Dropout", {}), ("Cast", {"to": FLOAT})]
            )
            x = self.step(op_type, x, **attributes)

    def scale(self, x):
        for op_type in self.pick([["Sub", "Div"], ["Mul"], ["Mul", "Add"]]):
            x = self.step(op_type, x, self.constant(self.noise(*self.pick([(), (3, 1, 1), (3,)])) ** 2 + 0.5))
        self.pick([self.conv, self.copy])(x)

    def add(self, x):
        self.step("Add", x, self.pick(self.visible))

    def reshape(self, x):
        picks = [self.constant(indices, np.int64) for indices in ([0], [1, 2, 3])]
        parts = [
            self.node("Gather", self.node("Shape", self.pick([x, x, self.visible[0]])), i) for i in picks
        ]
        self.step("Reshape", x, self.node("Concat", *parts, axis=0))

    def inner(self, visible):
        return type(self)(self.model, visible, self.depth + 1, self.in_function).fill(self.pick([1, 2, 3]))

    def condition(self):
        return self.constant(True, bool) if self.in_function else "flag"

    def branch(self, x):
        arms = {key: self.inner([*self.visible, x]) for key in ("then_branch", "else_branch")}
        graphs = {
            key: helper.make_graph(arm.nodes, key, [], [_info(arm.made[-1])]) for key, arm in arms.items()
        }
        self.step("If", self.condition(), **graphs)

    def loop(self, x):
        turn, go, carried = (self.model.name() for _ in range(3))
        body = self.inner([*self.visible, carried])
        inputs = [_info(turn, TensorProto.INT64, []), _info(go, TensorProto.BOOL, []), _info(carried)]
        outputs = [_info(body.node("Identity", go), TensorProto.BOOL, []), _info(body.made[-1])]
        graph = helper.make_graph(body.nodes, "body", inputs, outputs)
        self.step("Loop", self.constant(2, np.int64), self.constant(True, bool), x, body=graph)

    def call(self, x):
        if self.model.ir_version < 8:
            return self.copy(x)
        body = type(self)(self.model, ["x"], self.depth + 1, in_function=True).fill(self.pick([1, 2, 3]))
        name = f"F{len(self.model.functions)}"
        function = helper.make_function(
            "local", name, ["x"], body.made[-1:], body.nodes, self.model.imports()
        )
        self.model.functions.append(function)
        for _ in range(self.pick([1, 2])):
            x = self.step(name, x, domain="local")
        return None
