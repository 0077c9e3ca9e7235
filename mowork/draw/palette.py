"""Every colour, by its role, for the light and the dark theme."""

THEMES = ("light", "dark")
SCALE_STEPS = 5

_FAMILIES = {
    "layer": "Conv ConvTranspose ConvInteger DeformConv QLinearConv Gemm MatMul MatMulInteger QLinearMatMul "
    "Einsum LSTM GRU RNN Attention",
    "activation": "Relu LeakyRelu PRelu Elu Selu Celu Gelu Mish Swish Sigmoid HardSigmoid HardSwish Tanh "
    "Clip Softmax LogSoftmax Softplus Softsign ThresholdedRelu Erf",
    "normalization": "BatchNormalization InstanceNormalization LayerNormalization GroupNormalization "
    "RMSNormalization LpNormalization MeanVarianceNormalization LRN Dropout",
    "pool": "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool MaxUnpool RoiAlign "
    "Resize Upsample ReduceMean ReduceMax ReduceMin ReduceSum ReduceProd ReduceL2",
    "shape": "Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather GatherND GatherElements "
    "ScatterND ScatterElements Pad Tile Expand Shape Size DepthToSpace SpaceToDepth",
    "type": "Cast CastLike QuantizeLinear DequantizeLinear DynamicQuantizeLinear "
    "Constant ConstantOfShape Identity",
    "control": "If Loop Scan SequenceMap",
}
_FAMILY_OF = {operator: family for family, operators in _FAMILIES.items() for operator in operators.split()}

# None is red, which would read as removed.
_HEADERS = {
    "layer": ("#33609c", "#3d6aa8"),
    "activation": ("#0f7396", "#19769a"),
    "normalization": ("#24756f", "#2a7973"),
    "pool": ("#4f7434", "#52763a"),
    "shape": ("#7d6747", "#7b684c"),
    "type": ("#6b7280", "#5d6470"),
    "control": ("#62509e", "#6c5ba8"),
    "other": ("#3b4452", "#4d5868"),
}
# The green leans to blue and the red to orange, so that most colour-blind readers tell them apart.
_MARKS = {
    "added": ("#00805a", "#3ecf9a"),
    "removed": ("#c93a1d", "#ff8569"),
    "changed": ("#9a6700", "#e8b339"),
    "error": ("#a3169c", "#f07be8"),
}
_SCALE = ("#2f8fe8", "#2472c8")  # Blue, which no mark has. Text stays readable on its strongest step.
_PLAIN = {
    "canvas": ("#fafbfc", "#16181c"),
    "card": ("#ffffff", "#23262c"),
    "border": ("#b9c0ca", "#4b525d"),
    "text": ("#1d232b", "#e4e7eb"),
    "faint": ("#626b78", "#9aa3af"),
    "line": ("#6d7683", "#848d99"),
    "pill": ("#e7ebf0", "#333841"),
    "white": ("#ffffff", "#ffffff"),
    "accent": ("#1769d6", "#6cb0ff"),
}


def family(op_type: str) -> str:
    return _FAMILY_OF.get(op_type, "other")


def colours(theme: str) -> dict[str, str]:
    """Each family and mark comes also as a pale `-tint`, errors as steps of `heat-`, measures of `scale-`."""
    which = THEMES.index(theme)
    strong = {role: pair[which] for role, pair in (_HEADERS | _MARKS).items()}
    plain = {role: pair[which] for role, pair in _PLAIN.items()}
    share = 0.32 if which else 0.17
    tints = {
        f"{role}-tint": _mix(colour, plain["card"], share / 2 if role in _MARKS else share)
        for role, colour in strong.items()
    }
    heat = {f"heat-{step}": _mix(strong["error"], plain["card"], 0.16 * step) for step in (1, 2, 3)}
    steps = range(1, SCALE_STEPS + 1)
    scale = {f"scale-{n}": _mix(_SCALE[which], plain["card"], n / SCALE_STEPS - 0.06) for n in steps}
    return plain | strong | tints | heat | scale


def _mix(colour: str, ground: str, share: float) -> str:
    channels = zip(bytes.fromhex(colour[1:]), bytes.fromhex(ground[1:]), strict=True)
    return "#" + bytes(round(a * share + b * (1 - share)) for a, b in channels).hex()


def theme_css(selector: str) -> str:
    """Gives `selector` the colours as --mw-ROLE, light or dark as JupyterLab, VS Code or else the page is."""
    light, dark = map(colours, THEMES)
    variables = "".join(f"--mw-{role}:light-dark({light[role]},{dark[role]});" for role in light)
    rules = [f"{selector}{{{variables}--mw-rule:color-mix(in srgb,var(--mw-border) 55%,var(--mw-card));}}"]
    for scheme, is_light in (("light", "true"), ("dark", "false")):
        hosts = f'body[data-jp-theme-light="{is_light}"] {selector},body.vscode-{scheme} {selector}'
        rules.append(f"{hosts}{{color-scheme:{scheme};}}")
    return "\n".join(rules) + "\n"
