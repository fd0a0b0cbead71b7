"""Files as people save them, turned into frames of text. Nothing here knows what a column means."""

import csv
import glob
import gzip
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import charset_normalizer
import msgspec
import polars as pl

from liverecall.errors import InputFileError

ROWS = 100_000
LIST_SEPARATOR = "|"
_SEPARATORS = ("::", "\t", ";", ",", "|")
_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".jsonl", ".ndjson", ".json", ".parquet"}
_UNREADABLE = (OSError, EOFError, csv.Error, msgspec.DecodeError, RecursionError, pl.exceptions.PolarsError)


def find_files(patterns: Iterable[str | Path]) -> list[Path]:
    """The files that each file name, folder or glob stands for, in natural order."""
    files = []
    for pattern in map(str, patterns):
        matches = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        found: list[Path] = []
        for path in map(Path, matches):
            inside = (file for file in path.rglob("[!._]*") if _suffix(file) in _SUFFIXES and file.is_file())
            found += inside if path.is_dir() else [path]
        if not found:
            raise InputFileError(f"{pattern}: no such file, or no CSV, TSV, JSON Lines or Parquet file there")
        files += sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    return list(dict.fromkeys(files))


def read_frames(
    path: Path, recognised: Callable[[str], bool], names: Sequence[str], skipped: Counter[str]
) -> Iterator[pl.DataFrame]:
    """A file's rows as text. The header is the first line with a `recognised` name, unless `names` stands in."""
    try:
        with cast(IO[bytes], (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb")) as file:
            if _suffix(path) == ".parquet":
                source = file.read() if path.suffix.lower() == ".gz" else path
                yield from map(_as_text, pl.scan_parquet(source).collect_batches(chunk_size=ROWS))
                return
            text = io.TextIOWrapper(file, _encoding(file))
            head = list(islice(text, 200))
            if next(filter(str.strip, head), "").lstrip().startswith("{"):
                yield from _json_frames(chain(head, text), skipped)
            else:
                yield from _delimited_frames(path, head, text, recognised, names, skipped)
    except UnicodeError:
        raise InputFileError(f"{path}: its text encoding is mixed or unknown; save it as UTF-8") from None
    except _UNREADABLE as error:
        raise InputFileError(f"{path}: {str(error).splitlines()[0]}") from None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _encoding(file: IO[bytes]) -> str:
    sample = file.read(1 << 18) + file.readline(1 << 16)
    file.seek(0)
    choices = ["utf_8", "utf_16", "cp1252"]
    even = sample + b"\0" * (len(sample) % 2)
    guess = charset_normalizer.from_bytes(even, cp_isolation=choices, threshold=1).best()
    return guess.encoding if guess and guess.encoding != "utf_8" else "utf-8-sig"


def _rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if len(separator) > 1:
        return (line.rstrip("\n").split(separator) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _delimited_frames(
    path: Path,
    head: list[str],
    rest: Iterable[str],
    recognised: Callable[[str], bool],
    names: Sequence[str],
    skipped: Counter[str],
) -> Iterator[pl.DataFrame]:
    if not any(line.strip() for line in head):
        return

    def layout(separator: str) -> tuple[int, int, int, int]:
        """How well a separator explains the head: names recognised, regular lines, width, header line."""
        lines = [next(_rows([line], separator), []) for line in head]
        width, regular = Counter(len(cells) for cells in lines if any(cells)).most_common(1)[0]
        known = [sum(map(recognised, cells)) if len(cells) >= min(width, 2) else 0 for cells in lines[:50]]
        # One known word after a full row is a value, not a header.
        full = next((line for line, cells in enumerate(lines) if len(list(filter(None, cells))) >= width), len(known))
        known = [count if count > 1 or line <= full else 0 for line, count in enumerate(known)]
        return max(known), regular * (width > 1), width, known.index(max(known))

    layouts = {separator: layout(separator) for separator in _SEPARATORS if _has_cells(head, separator)}
    separator = max(layouts, key=lambda separator: layouts[separator][:2])
    known, _, width, line = layouts[separator]
    has_header = known >= (2 if names else 1)
    rows = _rows(chain(head[line if has_header else 0 :], rest), separator, strict=True)
    header = [cell.strip() for cell in next(rows)] if has_header else []
    if names and len(names) != width:
        raise InputFileError(f"{path}: --names gives {len(names)} names, but its rows have {width} columns")
    header = list(names) or header or [""] * width
    header = [name if name and name not in header[:i] else f"column_{i + 1}" for i, name in enumerate(header)]
    while chunk := _take(path, rows):
        regular = [row if len(row) == len(header) else _fit(row, len(header), skipped) for row in chunk]
        columns = zip(*filter(None, regular))
        if data := {name: pl.Series(column, dtype=pl.String) for name, column in zip(header, columns)}:
            yield pl.DataFrame(data)


def _take(path: Path, rows: Iterator[list[str]]) -> list[list[str]]:
    chunk: list[list[str]] = []
    try:
        chunk.extend(islice(rows, ROWS))
    except csv.Error as error:
        after = f"after {' '.join(chunk[-1])[:80]!r}" if chunk else "that comes next"
        fix = "put such a cell in quotes, and double the quotes inside it"
        raise InputFileError(f"{path}: a stray quote in the row {after} ({error}); {fix}") from None
    return chunk


def _has_cells(head: list[str], separator: str) -> bool:
    return any(line.replace(separator, "").replace('"', "").strip() for line in head)


def _fit(row: list[str], width: int, skipped: Counter[str]) -> list[str]:
    """Spreadsheets drop or add empty cells at a row's end. Other surplus cells mean the row is misaligned."""
    if any(row[width:]):
        skipped["more cells than the header"] += 1
        return []
    return (row + [""] * width)[:width] if row else []


def _json_frames(lines: Iterator[str], skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    while chunk := list(islice(lines, ROWS)):
        rows = []
        for line in filter(str.strip, chunk):
            try:
                rows.append(dict(_flatten("", decode(line))))
            except (msgspec.DecodeError, RecursionError):
                skipped["not a JSON object"] += 1
        names = list(dict.fromkeys(chain.from_iterable(rows)))
        if len(names) > 2000:
            raise InputFileError("the JSON objects have more than 2,000 different fields")
        if names:
            yield pl.DataFrame({name: pl.Series([row.get(name) for row in rows], dtype=pl.String) for name in names})


def _flatten(prefix: str, row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(f"{prefix}{name}.", value)
        elif value is not None:
            cells = value if isinstance(value, list) else [value]
            texts = (str(cell).lower() if isinstance(cell, bool) else str(cell) for cell in cells)
            yield prefix + name, LIST_SEPARATOR.join(texts)


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    while nested := [name for name, kind in frame.schema.items() if kind == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame.select(
        pl.col(name).cast(pl.List(pl.String)).list.join(LIST_SEPARATOR)
        if kind.is_nested()
        else pl.col(name).cast(pl.String)
        for name, kind in frame.schema.items()
    )
