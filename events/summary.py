"""What is kept of clicks that have left a user's window: for each item, when last, whether bought, and how often.

The three share one integer, with the time in its high bits, so that a large summary is quick to read and to compare.
"""

from collections.abc import Container

from liverecall.events.event import Click

MAX_ITEMS = 2048
TIME_SHIFT, BOUGHT, COUNT_MASK = 9, 0x100, 0xFF

Summary = dict[str, int]  # never changed in place: a list that is still to be made may hold an earlier one


def last_time(entry: int) -> int:
    return entry >> TIME_SHIFT


def entries_of(clicks: list[Click], purchase_types: Container[str]) -> list[int]:
    return [click.time << TIME_SHIFT | (BOUGHT + 1 if click.type in purchase_types else 1) for click in clicks]


def with_clicks(summary: Summary, clicks: list[Click], purchase_types: Container[str]) -> Summary:
    """A click adds to its item's count only if it is that item's newest, so none can count twice."""
    summary = dict(summary)
    for click, new in zip(clicks, entries_of(clicks, purchase_types)):
        held = summary.pop(click.item, 0)
        count = min((held & COUNT_MASK) + (not held or click.time > last_time(held)), COUNT_MASK)
        summary[click.item] = last_time(max(held, new)) << TIME_SHIFT | (held | new) & BOUGHT | count
    if len(summary) > MAX_ITEMS:
        summary = dict(sorted(summary.items(), key=lambda pair: pair[1])[-MAX_ITEMS:])
    return summary


def since(summary: Summary, time: int) -> Summary:
    """The items last clicked at this time or later."""
    least = time << TIME_SHIFT
    if not summary or min(summary.values()) >= least:
        return summary
    return {item: entry for item, entry in summary.items() if entry >= least}
