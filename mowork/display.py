"""The one door from results to `ui`, which is imported only when something is shown."""

from typing import Any


class Displayed:
    """Gives a result its rich notebook display. Its `repr` stays plain."""

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from mowork.ui.display import bundle

        return bundle(self)
