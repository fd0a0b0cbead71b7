"""Log files as events in time order. Rows wait on disk, so memory does not follow the log's length."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from liverecall.errors import InputFileError
from liverecall.events.event import FORGET, MAX_ID_BYTES, Click, Event
from liverecall.events.files.columns import FIELDS, ITEM_ATTRIBUTES, Columns, cell, packed, plain, require
from liverecall.events.files.tables import ROWS, find_files, read_frames
from liverecall.events.settings import LogSettings
from liverecall.events.times import LAST_TIME, format_time, read_time, time_zone
from liverecall.settings import MINUTE, counted

_SORTED_AT_ONCE = 400_000
_SAMPLE_EVERY = 1000
_STEADY_RUN = 100  # events over which a rate is measured
_CLICK = ["time", "item", "session", "profile", "attributes", "type", "id"]


class Log:
    """Every row of some files that is an event. It can be gone through any number of times."""

    def __init__(self, patterns: Iterable[str | Path], settings: LogSettings) -> None:
        self._settings, self._columns = settings, Columns(settings)
        self._folder = TemporaryDirectory(prefix="liverecall-")
        self._parts: list[Path] = []
        self._read = 0
        self.skipped: Counter[str] = Counter()
        self.mapping: dict[str, str] = {}
        self.files = find_files(patterns)
        self._stage()
        self._rows = self._settle_dates()
        time = pl.col("time")
        extent = self._rows.select(count=pl.len(), first=time.min(), last=time.max())
        self.count, self.first, self.last = extent.collect(engine="streaming").row(0)
        if not self.count:
            raise InputFileError(f"{self.files[0]}: no row is an event{self._skips(': ')}")
        sample = self._rows.filter(pl.col("row") % _SAMPLE_EVERY == 0).select(time).collect(engine="streaming")
        step = _SORTED_AT_ONCE // _SAMPLE_EVERY
        self._cuts = [0, *np.unique(sample["time"].sort().to_numpy()[step::step]).tolist(), LAST_TIME + 1]

    def summary(self) -> list[str]:
        """How the files were read, for the user to check."""
        files = str(self.files[0]) if len(self.files) == 1 else f"{len(self.files)} files"
        period = f"{format_time(self.first)} to {format_time(self.last)} UTC"
        return [
            f"Read {counted(self.count, 'event')} from {files}, {period}",
            *(f"  {field}: {column}" for field, column in self.mapping.items()),
            *([f"  skipped{self._skips(': ')}"] if self.skipped else []),
        ]

    def batches(self, since: int = 0, until: int = LAST_TIME + 1) -> Iterator[list[Event]]:
        """The events with `since <= time < until`."""
        for frame in self._frames(since, until):
            for part in frame.iter_slices(20_000):
                clicks = map(Click, *(part[name].to_list() for name in _CLICK))
                yield list(map(Event, part["user"].to_list(), clicks))

    def count_between(self, since: int, until: int) -> int:
        return int(self._between(since, until).select(pl.len()).collect(engine="streaming").item())

    def time_at(self, index: int) -> int:
        """The time of the event with this many before it."""
        if index >= self.count:
            return int(self.last)
        part = bisect_right(self._cuts, index, key=lambda cut: self.count_between(0, cut))
        start, end = self._cuts[part - 1 : part + 1]
        times = self._between(start, end).select("time").collect(engine="streaming")["time"].sort()
        return int(times[index - self.count_between(0, start)])

    def traffic_ends(self) -> int:
        """When the steady traffic ends. After it come only stragglers, at under a fifth of the usual rate."""
        time, count = pl.col("time"), min(self.count // 10, 200_000)
        times = np.sort(self._rows.select(time).top_k(count, by=time).collect(engine="streaming")["time"].to_numpy())
        if len(times) <= 2 * _STEADY_RUN:
            return int(self.last)
        spans = times[_STEADY_RUN:] - times[:-_STEADY_RUN]
        return int(times[_STEADY_RUN + np.flatnonzero(spans <= max(5 * np.median(spans), MINUTE))[-1]])

    def _between(self, since: int, until: int) -> pl.LazyFrame:
        return self._rows.filter(pl.col("time") >= since, pl.col("time") < until)

    def _frames(self, since: int, until: int) -> Iterator[pl.DataFrame]:
        for start, end in pairwise(self._cuts):
            if max(start, since) < min(end, until):
                rows = self._between(max(start, since), min(end, until)).collect(engine="streaming")
                yield rows.sort("time", "rank", "order", "row")

    def _skips(self, prefix: str) -> str:
        reasons = ", ".join(f"{count:,} with {reason}" for reason, count in self.skipped.most_common())
        return prefix + reasons if reasons else ""

    def _stage(self) -> None:
        waiting: list[pl.DataFrame] = []
        for path in self.files:
            for frame in read_frames(path, self._columns.recognised, self._settings.names, self.skipped):
                waiting.append(self._sift(self._interpret(frame, path)))
                if sum(map(len, waiting)) >= ROWS:
                    self._write(waiting)
        self._write(waiting)
        if not self._parts:
            raise InputFileError(f"{self.files[0]}: the log has no rows{self._skips(', but ')}")

    def _write(self, frames: list[pl.DataFrame]) -> None:
        if frames:
            rows = pl.concat(frames).with_row_index("row", self._read)
            rows = rows.join(self._times(rows["written"].unique()), on="written", maintain_order="left")
            self._read += rows.height
            self._parts.append(Path(self._folder.name, f"{len(self._parts)}.parquet"))
            # The text is kept only where a message may have to quote it.
            doubtful = pl.col("dmy").eq(pl.col("mdy")).fill_null(False).not_()
            rows.with_columns(pl.when(doubtful).then("written")).write_parquet(self._parts[-1], compression="lz4")
            frames.clear()

    def _times(self, texts: pl.Series) -> pl.DataFrame:
        zone = time_zone(self._settings.timezone)
        readings = [read_time(text, zone) for text in texts.to_list()]
        orders = {order: [times[place] for times in readings] for place, order in enumerate(("dmy", "mdy"))}
        return pl.DataFrame(orders, dict.fromkeys(orders, pl.Int64)).with_columns(texts)

    def _interpret(self, frame: pl.DataFrame, path: Path) -> pl.DataFrame:
        header, settings = frame.columns, self._settings
        found = {field: self._columns.find(field, header, path) for field in FIELDS}
        for field in ("item_id", "timestamp", "user_id"):
            if not found[field] and not (field == "user_id" and found["session_id"]):
                unnamed = header[0] == "column_1"
                seen = f"its first row is {', '.join(map(str, frame.row(0)))}" if unnamed else ", ".join(header)
                fix = f"pass --column {field}=NAME"
                fix += ", or --names user_id,item_id,timestamp,... if there is no header" if unnamed else ""
                raise InputFileError(f"{path}: cannot tell which column is {field} ({seen[:300]}); {fix}")
        item = _attribute_columns("item.", settings.item_attribute, header, path)
        user = _attribute_columns("user.", settings.user_attribute, header, path)
        spare = [name for name in header if name not in (*found.values(), *user.values()) and "." not in name]
        item |= {name.partition(":")[0]: name for name in spare if ITEM_ATTRIBUTES.fullmatch(plain(name))}
        order = require(settings.order_by, header, path) if settings.order_by else None
        clock = [name for name in header if plain(name) == "time" and name != found["timestamp"]]
        dates = [name for name in header if plain(name) == "date" and plain(found["timestamp"] or "") == "time"]
        written = [*dates[:1], found["timestamp"], *(clock[:1] if "date" in plain(found["timestamp"] or "") else [])]
        used = found | {"timestamp": " and ".join(map(str, written))}
        used |= {"item attributes": ", ".join(item), "user attributes": ", ".join(user), "order": order}
        self.mapping |= {field: column for field, column in used.items() if column}

        visitor, session = cell(found["user_id"]), cell(found["session_id"])
        if settings.anonymous:
            visitor = pl.when(visitor == "", session != "").then("session:" + session).otherwise(visitor)
        return frame.with_columns(
            user=visitor,
            item=cell(found["item_id"]),
            session=session,
            type=cell(found["event_type"]).str.to_lowercase().replace("click", ""),
            id=cell(found["event_id"]),
            written=pl.concat_str(map(cell, written), separator=" ").str.strip_chars(),
            rank=cell(order).cast(pl.Float64, strict=False),
            order=cell(order),
            attributes=packed(frame, item),
            profile=packed(frame, user),
        ).select("user", *_CLICK[1:], "written", "rank", "order")

    def _sift(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(pl.any_horizontal(pl.col("user", "item", "written") != ""))
        faults = {
            "no user": pl.col("user") == "",
            "no item": (pl.col("item") == "") & (pl.col("type") != FORGET),
            "no time": pl.col("written") == "",
            "too long an id": pl.any_horizontal(pl.col("user", "item", "session").str.len_bytes() > MAX_ID_BYTES),
            "too many attributes": pl.any_horizontal(pl.col("attributes", "profile").is_null()),
        }
        for reason, fault in faults.items():
            before, rows = rows.height, rows.filter(~fault)
            self.skipped += Counter({reason: before - rows.height})
        return rows

    def _settle_dates(self) -> pl.LazyFrame:
        """Choose between day first and month first for the whole log, or refuse to guess."""
        rows = pl.scan_parquet(self._parts)
        dmy, mdy, written = pl.col("dmy"), pl.col("mdy"), pl.col("written")
        evidence = rows.filter(written.is_not_null()).select(
            dmy=written.filter(dmy.is_not_null() & mdy.is_null()).first(),
            mdy=written.filter(mdy.is_not_null() & dmy.is_null()).first(),
            either=written.filter(dmy != mdy).first(),
        )
        day_first, month_first, either = evidence.collect(engine="streaming").row(0)
        order = self._settings.date_order
        if not order and bool(day_first) == bool(month_first) and (either or day_first):
            doubt = f"{day_first!r} and {month_first!r} disagree" if day_first else f"{either!r} could be either"
            raise InputFileError(f"{self.files[0]}: day or month first? {doubt}; pass --date-order dmy or mdy")
        time = pl.col(order or ("mdy" if month_first else "dmy"))
        unread = rows.filter(time.is_null()).select(pl.len(), written.first())
        count, example = unread.collect(engine="streaming").row(0)
        self.skipped += Counter({f"an unreadable time such as {str(example)[:40]!r}": count})
        return rows.filter(time.is_not_null()).select("user", *_CLICK[1:], "rank", "order", "row", time=time)


def _attribute_columns(prefix: str, named: Iterable[str], header: list[str], path: Path) -> dict[str, str]:
    """The columns that the user named, and those nested as in an event on the topic."""
    nested = {name.removeprefix(prefix): name for name in header if name.startswith(prefix)}
    return nested | {name.removeprefix(prefix): require(name, header, path) for name in named}
