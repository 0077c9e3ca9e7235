"""Small detectors with every form of preprocessor, and with faults to order."""

import numpy as np
import onnx
from support import noise, parse

INCEPTION = "{y}1 = Mul(scale, {x})\n {y} = Sub({y}1, one)"
MEANS = "{y} = Sub({x}, means)"
STANDARD = "{y}1 = Div({x}, range)\n {y}2 = Sub({y}1, centre)\n {y} = Div({y}2, spread)"
INVERTED = "{y}1 = Sub(range, {x})\n {y}2 = Mul({y}1, spread)\n {y} = Add(one, {y}2)"
BILINEAR = 'mode = "linear", coordinate_transformation_mode = "asymmetric"'

FIXED = "sides = Identity(fixed)"
KEEP_ASPECT = """
    floats = Cast <to = 1> (raw_sides)
    short = ReduceMin(floats)
    long = ReduceMax(floats)
    by_short = Div(shortest, short)
    by_long = Div(longest, long)
    factor = Min(by_short, by_long)
    scaled = Mul(floats, factor)
    rounded = Round(scaled)
    sides = Cast <to = 7> (rounded)"""
PADDING = """
    missing = Sub(square, sides)
    pads = Concat <axis = 0> (six_zeros, missing)
    padded = Pad(resized, pads)"""

CONSTANTS = {
    "scale": np.float32(2 / 255),
    "one": np.float32(1),
    "range": np.float32(255),
    "means": np.float32([[[123.68, 116.779, 103.939]]]),
    "centre": np.float32([0.485, 0.456, 0.406]),
    "spread": np.float32([0.229, 0.224, 0.225]),
    "shortest": np.float32(18),
    "longest": np.float32(28),
    "nothing": np.float32([]),
    "fixed": np.int64([12, 20]),
    "square": np.int64([28, 28]),
    "six_zeros": np.zeros(6, np.int64),
    "zero": np.int64(0),
    "first": np.int64([0]),
    "three": np.int64([3]),
    "middle": np.int64([1, 2]),
    "leading": np.int64([1, 3]),
    "as_row": np.int64([1, 3]),
    "kernel": noise(4, 3, 3, 3) / 5,
}


def detector(
    form="A",
    resizer="fixed",
    normalize=INCEPTION,
    loop=True,
    channels_first=False,
    shape_first=False,
    opset=15,
    shape=None,
    resize=BILINEAR,
    edits=(),
    **constants,
):
    """`resizer` is fixed, keep-aspect, padded or none. `edits` are (old, new) pairs of the model's text."""

    def on_first_axis(op_type, x):
        return f"{op_type}({x}, first)" if opset >= 13 else f"{op_type} <axes = [0]> ({x})"

    def normalized_if(condition, x, y):
        return normalize.format(x=x, y=y) if condition else f"{y} = Identity({x})"

    resizing = f"""{FIXED if resizer == "fixed" else KEEP_ASPECT}
        target = Concat <axis = 0> (leading, sides)
        resized = Resize <{resize}> (planes, nothing, nothing, target)"""
    one_picture = f"""
        {"cast = Cast <to = 1> (taken)" if form == "C" else "cast = Identity(taken)"}
        {normalized_if(form == "C", "cast", "ready")}
        ready_shape = Shape(ready)
        raw_sides = Gather(ready_shape, middle)
        planes = Transpose <perm = [0, 3, 1, 2]> (ready)
        {"sides = Identity(raw_sides) resized = Identity(planes)" if resizer == "none" else resizing}
        {PADDING if resizer == "padded" else "padded = Identity(resized)"}
        laid = Transpose <perm = {[0, 1, 2, 3] if channels_first else [0, 2, 3, 1]}> (padded)
        size64 = Concat <axis = 0> (sides, three)
        size = Cast <to = 6> (size64)"""
    order = slice(None, None, -1 if shape_first else 1)
    looped = f"""
        {", ".join(["batch", "sizes"][order])} = Loop(count, any) <body = each (int64 i, bool go) =>
          (bool on, {", ".join(["float[?, ?, ?] single", "int32[3] size"][order])}) {{
            on = Identity(go)
            index = {on_first_axis("Unsqueeze", "i")}
            taken = Gather(source, index)
            {one_picture}
            single = {on_first_axis("Squeeze", "laid")}
        }}>"""
    unrolled = f"taken = Identity(source) {one_picture} batch = Identity(laid) sizes = Reshape(size, as_row)"
    text = f"""
    detector (uint8[{shape or ("N, H, W, 3" if loop else "1, H, W, 3")}] image)
      => (float[?, 4, ?, ?] features, float[?, 3] window, int64[4] seen, int64[?] turns) {{
        {"pixels = Identity(image)" if form == "C" else "pixels = Cast <to = 1> (image)"}
        {normalized_if(form == "B", "pixels", "source")}
        source_shape = Shape(source)
        count = Gather(source_shape, zero)
        any = Less(zero, count)
        {looped if loop else unrolled}
        {normalized_if(form == "A", "batch", "normalized")}
        seen = Shape(normalized)
        nchw = Transpose <perm = {[0, 1, 2, 3] if channels_first else [0, 3, 1, 2]}> (normalized)
        features = Conv <pads = [1, 1, 1, 1]> (nchw, kernel)
        window = Cast <to = 1> (sizes)
        turns = Loop(count, any) <body = later (int64 j, bool go2) => (bool on2, int64 turn) {{
            on2 = Identity(go2)
            turn = Add(j, count)
        }}>
    }}"""
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    constants = CONSTANTS | constants
    if form == "A" and channels_first:
        constants |= {key: constants[key].reshape(3, 1, 1) for key in ("means", "centre", "spread")}
    return parse(text, opset, **constants)


def scrambled(model):
    """A copy in which every name but the inputs' and outputs' says nothing."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    names = {"": ""} | {value.name: value.name for value in (*model.graph.input, *model.graph.output)}

    def rename(old):
        return names.setdefault(old, f"t{len(names) * 7919 % 100003}")

    graphs = [model.graph]
    for graph in graphs:
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = rename(value.name)
        for node in graph.node:
            node.name = ""
            node.input[:], node.output[:] = [*map(rename, node.input)], [*map(rename, node.output)]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return model
