"""An explanation, laid out for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from liverecall.cli.terminal import printable, table
from liverecall.engine.explain import Explanation
from liverecall.events.times import format_time

_MOST = 12  # values shown of a set


def render(why: Explanation) -> RenderableType:
    history = why.history
    session = (
        (format_time(click.time), click.item, click.type or "click", _inline(click.attributes))
        for click in history.clicks[history.start :]
    )
    sets = ((name, _some(values, _MOST)) for name, values in history.attribute_sets().items())
    reasons = (
        (place, r.item, f"{r.score:.3f}", str(r.sources), f"{r.affinity:+.3f}", f"{r.popularity:.3f}")
        for place, r in enumerate(why.reasons, 1)
    )
    hidden = f"\nNever listed: {_some(list(history.hidden), _MOST)}" if history.hidden else ""
    return Group(
        printable(f"User {why.user}, under model {why.version}\nProfile: {_inline(why.profile) or 'none'}{hidden}\n"),
        table("Session", ("time (UTC)", "item", "type", "attributes"), session),
        "",
        table(f"Long-term sets, from {history.start} clicks", ("attribute", "values, newest first"), sets)
        if history.start
        else "No long-term history yet",
        "",
        f"Remembered from before: {_some(list(reversed(history.summary)), _MOST) or 'nothing'}\n",
        interests(why),
        "",
        table("List", ("", "item", "score", "found by", "affinity", "log popularity"), reasons),
    )


def interests(why: Explanation, most: int = 3) -> RenderableType:
    return table("Interests", ("", "long-term gate", "attends to", "finds"), _interest_rows(why, most))


def _interest_rows(why: Explanation, most: int) -> Iterator[tuple[object, ...]]:
    session = why.history.clicks[why.history.start :]
    for interest in range(why.interests):
        found = _some([reason.item for reason in why.reasons if reason.interest == interest], most)
        if why.attention is None or why.gates is None:
            yield interest, "-", "-", found
        else:
            weights = why.attention[interest]
            attended = (f"{session[place].item} {weights[place]:.0%}" for place in (-weights).argsort()[:most])
            yield interest, f"{why.gates[interest]:.0%}", ", ".join(attended), found


def _some(values: list[str], most: int) -> str:
    return ", ".join(values[:most]) + (f" and {len(values) - most} more" if len(values) > most else "")


def _inline(attributes: str) -> str:
    return attributes.replace("\n", ", ")
