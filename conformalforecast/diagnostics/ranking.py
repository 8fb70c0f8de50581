"""Putting models and methods in order, among those that bound the same thing."""

from __future__ import annotations

from typing import Any

STEPS = "steps"


def what_is_bounded(side: str, *, is_total: bool, is_joint: bool = False) -> str:
    what = "totals" if is_total else STEPS
    what = f"paths of {what}" if is_joint else what
    return what if side == "both" else f"{what}, {side}"


def ranked(table: Any) -> Any:
    """A pandas table of scores with a `rank` for each level and kind of `bounds`, the best first.

    That column stays only if there are several kinds.
    """
    table = table.sort_values(["level", "bounds", _score(table)], kind="stable", ignore_index=True)
    ranks = table.groupby(["level", "bounds"]).cumcount() + 1
    table.insert(table.columns.get_loc("level") + 1, "rank", ranks)
    return table if table["bounds"].nunique() > 1 else table.drop(columns="bounds")


def verdicts_on_rank(table: Any) -> list[str]:
    """Sentences on a ranked table of models."""
    score = "MSIS" if _score(table) == "msis" else "Winkler score"
    rivals = table.groupby([name for name in ("level", "bounds") if name in table])
    found = [
        f"At {rows['level'].iloc[0]:g}%, {rows['model'].iloc[0]} has the best {score}."
        for _, rows in rivals
        if len(rows) > 1
    ]
    if (rivals["n"].nunique() > 1).any():
        found.append("The models have intervals for different rows, so the ranking may be unfair.")
    return found


def _score(table: Any) -> str:
    return "msis" if "msis" in table and table["msis"].notna().all() else "winkler"
