"""Random models with the clutter that exporters leave, and its look-alikes. Activations stay [N, 3, 3, 3]."""

import numpy as np
from onnx import TensorProto
from random_graphs import FLOAT, ORDERS, Scope, random_model


def random_export(seed):
    return random_model(seed, _Exported)


class _Exported(Scope):
    def blocks(self):
        moving = [self.views, self.views, self.views, self.slices, self.padded, self.between_transposes]
        computing = [self.linear, self.neutral, self.casts, self.twice, self.bounded, self.broadcast]
        return [*moving, *computing, self.scale, self.conv_then_scale, self.reshape, self.add]

    def ints(self, values):
        return self.constant(values, np.int64)

    def versioned(self, op_type, x, since, attributes=None, **operands):
        """The operands are inputs from the opset `since` on, and attributes before."""
        if self.model.opset < since:
            return self.node(op_type, x, **operands, **attributes or {})
        return self.node(op_type, x, *map(self.ints, operands.values()), **attributes or {})

    def condition(self):
        return self.pick([super().condition, lambda: self.constant(self.pick([True, False]), bool)])()

    def reshaped(self, x, sizes):
        """None stands for the batch, which is left open or read from any tensor."""
        if self.pick([True, False]):
            return self.node("Reshape", x, self.ints([size or -1 for size in sizes]))
        batch = self.node("Gather", self.node("Shape", self.pick(self.visible)), self.ints(0))
        if self.pick([True, False]):
            batch = self.node("Cast", self.node("Cast", batch, to=TensorProto.INT32), to=TensorProto.INT64)
        batch = self.versioned("Unsqueeze", batch, 13, axes=[0])
        parts = [batch if size is None else self.ints([size]) for size in sizes]
        return self.node("Reshape", x, self.node("Concat", *parts, axis=0))

    def views(self, x):
        sizes, rng = [None, 3, 3, 3], self.model.rng
        for _ in range(self.pick([1, 2, 3, 5])):
            kind = self.pick(["Reshape", "Transpose", "Transpose", "Unsqueeze", "Squeeze"])
            if kind == "Transpose":
                perm = rng.permutation(len(sizes)).tolist()
                x, sizes = self.node(kind, x, perm=perm), [sizes[axis] for axis in perm]
            elif kind == "Unsqueeze":
                axis = int(rng.integers(len(sizes) + 1))
                x, sizes = self.versioned(kind, x, 13, axes=[axis]), [*sizes[:axis], 1, *sizes[axis:]]
            elif kind == "Squeeze" and 1 in sizes:
                axis = sizes.index(1)
                x, sizes = self.versioned(kind, x, 13, axes=[axis]), sizes[:axis] + sizes[axis + 1 :]
            else:
                sizes = self.pick([[None, 27], [None, 9, 3], [None, 3, 9], [3, None, 9], [None, 3, 1, 3, 3]])
                x = self.reshaped(x, sizes)
        self.step("Identity", self.reshaped(x, [None, 3, 3, 3]))

    def slices(self, x):
        def sliced(x, start, end, axis):
            return self.versioned("Slice", x, 10, starts=[start], ends=[end], axes=[axis])

        axis, other = self.pick([1, 2, 3]), self.pick([0, 1, 3])
        start, end = self.pick([(0, 3), (0, 2**63 - 1), (-3, 9)] if other else [(0, 2**63 - 1)])
        x = sliced(x, start, end, other)
        parts = [sliced(x, 0, 1, axis), sliced(sliced(x, 1, 3, axis), 0, 1, axis), sliced(x, -1, 3, axis)]
        first, *rest = (parts[index] for index in self.model.rng.permutation(3))
        rest += [sliced(x, 1, 1, axis)] * self.pick([0, 1])
        self.step("Concat", first, self.node("Concat", *rest, axis=axis), axis=axis)

    def padded(self, x):
        x = self.pick([x, self.step("Relu", x)])
        pads, mode = self.pick([[1, 1, 1, 1], [0, 2, 2, 0]]), self.pick(["constant"] * 3 + ["edge"])
        x = self.versioned("Pad", x, 11, {"mode": mode}, pads=[0, 0, *pads[:2], 0, 0, *pads[2:]])
        if (kind := self.pick(["Conv", "MaxPool", "AveragePool"])) == "Conv":
            self.step(kind, x, self.constant(self.noise(3, 3, 3, 3) / 3))
        else:
            self.step(kind, x, kernel_shape=[3, 3])

    def between_transposes(self, x):
        perm = self.pick(ORDERS)
        x = self.node("Tanh", self.step("Transpose", x, perm=perm))
        x = self.step(
            "Sub", *[x, self.constant(self.noise(*self.pick([(), (3, 1), (3,)])))][:: self.pick([1, -1])]
        )
        self.step("Transpose", x, perm=self.pick([np.argsort(perm).tolist(), self.pick(ORDERS)]))

    def linear(self, x):
        sizes = self.pick([[None, 27], [None, 3, 9]])
        x = self.node("MatMul", self.reshaped(x, sizes), self.constant(self.noise(sizes[-1], sizes[-1]) / 4))
        for op_type in self.pick([["Add"], ["Add", "Mul"], ["Mul"], ["Sub", "Div", "Add"]]):
            shape = self.pick([(), sizes[-1:], sizes[1:]])
            x = self.node(op_type, x, self.constant(self.noise(*shape) ** 2 + 0.5))
        self.step("Identity", self.reshaped(x, [None, 3, 3, 3]))

    def conv_then_scale(self, x):
        self.conv(x)
        self.scale(self.visible[-1])

    def neutral(self, x):
        op_type, number = self.pick([("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Mul", 0), ("Add", 1)])
        operands = [x, self.constant(np.full(self.pick([(), (3,), (1, 3, 1, 1)]), number))]
        self.step(op_type, *operands[:: 1 if op_type == "Div" else self.pick([1, -1])])

    def casts(self, x):
        middle = self.pick([TensorProto.DOUBLE, TensorProto.DOUBLE, TensorProto.BOOL])
        self.step("Cast", self.node("Cast", x, to=middle), to=FLOAT)

    def twice(self, x):
        op_type = self.pick(["Relu", "Neg", "Abs", "Tanh"])
        first = self.step(op_type, x)
        self.step("Sub", self.step(op_type, self.pick([x, first])), first)

    def bounded(self, x):
        for low, high in (self.pick([(0.0, 6.0), (-1.0, 1.0), (2.0, 3.0)]) for _ in range(2)):
            if self.pick([True, False, False]):
                x = self.step("Relu", x)
            elif self.model.opset < 11:
                x = self.step("Clip", x, min=low, max=high)
            else:
                x = self.step("Clip", x, self.constant(low), self.constant(high))

    def broadcast(self, x):
        small = self.constant(self.noise(3, 1))
        other = self.node("Expand", small, self.node("Shape", self.pick(self.visible)))
        self.step(self.pick(["Add", "Max"]), self.pick([x, x, small]), other)
