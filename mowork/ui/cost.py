"""The panel of what a model costs, before and after."""

from collections.abc import Collection

from markupsafe import Markup

from mowork.analysis.cost.profile import TABLES, Profile
from mowork.ui.markup import render

_MOST_ROWS = 25


def cost(
    profile: Profile,
    actions: Collection[str] = (),
    table: str = "nodes",
    by: str = "",
    progress: float | None = None,
) -> Markup:
    """A host that answers "cost table" gets the one `table`; others get all. `progress` is that of a timing."""
    by = by if by in profile.columns else next(iter(profile.columns))
    titles = {key: title for key, title in TABLES.items() if key != "groups" or profile.after.groups}
    table = table if table in titles else "nodes"
    tables = {key: profile.rows(key, by) for key in ([table] if "cost table" in actions else titles)}
    shown = {"titles": titles, "tables": tables, "by": by, "most": _MOST_ROWS}
    return render("cost", actions, profile=profile, progress=progress, **shown)
