"""Shapes whose sizes may be named or unknown."""

Shape = tuple[int | str | None, ...]


def drop_placeholders(shape: Shape) -> Shape:
    """Shape inference and tf2onnx call each size that they do not know unk__N, which tells a reader nothing."""
    return tuple(None if isinstance(size, str) and size.startswith("unk__") else size for size in shape)


def show_shape(shape: Shape | None) -> str:
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in drop_placeholders(shape))}]"


def fits(actual: tuple[int, ...], shape: Shape | None) -> bool:
    if shape is None:
        return True
    pairs = zip(actual, shape, strict=False)
    return len(actual) == len(shape) and all(n == fixed for n, fixed in pairs if isinstance(fixed, int))
