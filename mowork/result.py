"""What every result offers a program."""

import json
import math
from typing import Any


class Result:
    def data(self) -> Any:
        """As plain dicts, lists, text and finite numbers."""
        raise NotImplementedError

    def json(self) -> str:
        return json.dumps(self.data(), indent=2)


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None  # JSON has no infinity.
