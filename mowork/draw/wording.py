"""Types, values and counts as short text, and how wide text will be."""

import re
from collections.abc import Sequence
from functools import lru_cache

import graphviz
import numpy as np
import onnx_ir as ir

# Helvetica's and Arial's advances, in thousandths of the font size. No font is loaded to draw.
_ADVANCES = {
    **dict.fromkeys("ijl'|", 222),
    **dict.fromkeys(" ftI.,:;/\\![]·", 278),
    **dict.fromkeys('r-()⟨⟩›{}"*', 333),
    **dict.fromkeys("cksvxyzJ", 500),
    **dict.fromkeys("abdeghnopqu0123456789_?#$L", 556),
    **dict.fromkeys("×−+~=<>FTZ", 595),
    **dict.fromkeys("ABEKPSVXY&", 667),
    **dict.fromkeys("wCDGHNOQRU", 740),
    **dict.fromkeys("mM", 833),
}
_LIMITS = {2**63 - 1: "int64 max", -(2**63): "int64 min"}


@lru_cache(maxsize=4096)
def text_width(text: str, size: float, bold: bool = False) -> float:
    thousandths = sum(_ADVANCES.get(letter, 620 if "\x7f" < letter < "\u2000" else 1000) for letter in text)
    return thousandths * size / 1000 * (1.08 if bold else 1)


def shorten(text: str, most: int = 32) -> str:
    """One printable line. Names differ most at their ends, so the middle goes."""
    if len(text) > most:
        text = text[: most // 3] + "…" + text[most // 3 + 1 - most :]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def dot_text(text: str) -> str:
    """A label that Graphviz shows literally: it reads backslashes, entities and <...> otherwise."""
    return graphviz.escape(text.replace("&", "&amp;"))


def dtype_text(dtype: ir.DataType | None) -> str:
    if dtype is None:
        return ""
    return {"FLOAT": "float32", "DOUBLE": "float64"}.get(dtype.name, dtype.name.lower())


def shape_text(shape: Sequence[object] | None) -> str:
    if shape is None:
        return ""
    texts = ["?" if size is None else str(size) for size in shape]
    # Without brackets, batch×past+new would read as a sum of two products.
    is_sum = re.compile(r"[^()]*\w\s*[-+/]").match
    return "×".join(f"({text})" if texts[1:] and is_sum(text) else text for text in texts) or "scalar"


def values_text(values: np.ndarray, digits: int = 4) -> str:
    flat = values.ravel().tolist()
    texts = [f"{v:.{digits}g}" if isinstance(v, float) else _LIMITS.get(v, str(v)) for v in flat]
    return texts[0] if values.ndim == 0 else f"[{', '.join(texts)}]"
