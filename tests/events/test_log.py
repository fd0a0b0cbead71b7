import gzip
from itertools import chain

import polars as pl
import pytest

from liverecall.errors import InputFileError
from liverecall.events.files import log as log_module
from liverecall.events.files.descriptions import read_descriptions
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.wire import encode_description

CLEAN = "user_id,item_id,timestamp\nzoë,007,2020-03-14 15:09:00\n17850,9007199254740993,2020-03-02 08:00:00\n"
MEANT = [("17850", "9007199254740993", 1583136000000), ("zoë", "007", 1584198540000)]


def read(tmp_path, content, name="log.csv", **settings):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Log([path], LogSettings(**settings))


def events(log):
    return list(chain.from_iterable(log.batches()))


def rows(log):
    return [(event.user, event.click.item, event.click.time) for event in events(log)]


def with_times(first, second):
    return CLEAN.replace("2020-03-14 15:09:00", first).replace("2020-03-02 08:00:00", second)


SAVED = {
    "clean": CLEAN,
    **{f"separator {separator!r}": CLEAN.replace(",", separator) for separator in (";", "\t", "|", "::", ", ")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bare cr": CLEAN.replace("\n", "\r"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "title and empty rows": "Clicks by user, March\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "other names": CLEAN.replace("user_id,item_id,timestamp", "CustomerID,Product ID,EVENT_TIME"),
    "recbole": CLEAN.replace("user_id,item_id,timestamp", "user_id:token,item_id:token,timestamp:float"),
    "float ids": CLEAN.replace("17850", "17850.0"),
    "day first": with_times("14/03/2020 15:09", "02/03/2020 08:00"),
    "month first": with_times("3/14/20 3:09 PM", "3/2/20 8:00 AM"),
    "month names": with_times('"Mar 14, 2020 15:09"', "2 March 2020 08:00"),
    "zones": with_times("2020-03-14T16:09:00+01:00", "2020/3/2 8:00:00 UTC"),
    "epochs": with_times("1584198540", "1583136000000000"),
    "compact": with_times("20200314150900", "20200302T080000Z"),
    "date and time apart": with_times("2020-03-14,15:09", "2020-03-02,08:00").replace("timestamp", "Date,Time"),
    "json lines": '{"user_id":"zoë","item_id":"007","timestamp":1584198540}\n\n'
    '{"user_id":17850,"item_id":9007199254740993,"timestamp":"2020-03-02T08:00:00Z"}\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    log = read(tmp_path, SAVED[form])
    assert (rows(log), log.skipped) == (MEANT, {})


def test_folders_globs_gzip_and_parquet_are_read(tmp_path):
    header, first, _ = CLEAN.splitlines()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"{header}\n{first}".encode()))
    frame = pl.DataFrame({"user": [17850.0], "item": [9007199254740993], "time": [1583136000000]})
    frame.with_columns(pl.col("time").cast(pl.Datetime("ms", "Asia/Tokyo"))).write_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text(header)
    assert rows(Log([tmp_path], LogSettings())) == rows(Log([tmp_path / "*"], LogSettings())) == MEANT


@pytest.mark.parametrize(
    ("content", "advice", "settings"),
    [
        (CLEAN.partition("\n")[2], "--names", {"names": "user_id,item_id,timestamp"}),
        (CLEAN.replace("item_id", "thing"), "--column item_id=", {"column": "item_id=Thing"}),
    ],
)
def test_what_cannot_be_told_names_the_flag_that_settles_it(tmp_path, content, advice, settings):
    with pytest.raises(InputFileError, match=advice):
        read(tmp_path, content)
    assert rows(read(tmp_path, content, **settings)) == MEANT


def test_dates_that_could_be_swapped_are_not_guessed(tmp_path):
    content = with_times("04/03/2020", "02/03/2020")
    with pytest.raises(InputFileError, match=r"04/03/2020.*--date-order"):
        read(tmp_path, content)
    assert read(tmp_path, content, date_order="dmy").first == 1583107200000


def test_a_time_without_a_zone_is_in_the_given_one(tmp_path):
    assert read(tmp_path, CLEAN, timezone="America/New_York").last == MEANT[1][2] + 4 * 3_600_000


def test_rows_without_a_user_are_visitors_by_session_or_are_skipped_and_counted(tmp_path):
    content = "user,item,time,session\nNA,a,1,s1\nNA,b,2,s2\n,c,3,\nu,,4,\nu,d,never,\nu,e,5,s,extra\nu,f,6\n"
    log = read(tmp_path, content)
    assert [user for user, _, _ in rows(log)] == ["session:s1", "session:s2", "u"]
    assert log.skipped.total() == 4
    assert "'never'" in log.summary()[-1]
    assert len(rows(read(tmp_path, content, anonymous=False))) == 1


def test_only_named_and_well_known_columns_are_attributes(tmp_path):
    content = "user,item,time,Brand,session_size,region,genres\nu,i,1,acme,9,eu,a|b\n"
    click = events(read(tmp_path, content, user_attribute="region"))[0].click
    assert (click.attributes, click.profile) == ("brand=acme\ngenres=a\ngenres=b", "region=eu")


def test_a_log_larger_than_memory_allows_is_sorted_stably(tmp_path, monkeypatch):
    monkeypatch.setattr(log_module, "_SORTED_AT_ONCE", 2000)
    written = [("u", str(n), n * 7919 % 50 * 1000) for n in range(9000)]
    content = "user,item,time\n" + "".join(f"{user},{item},{time // 1000}\n" for user, item, time in written)
    log, ordered = read(tmp_path, content), sorted(written, key=lambda row: row[2])
    assert rows(log) == ordered
    assert [log.time_at(index) for index in range(0, 9000, 899)] == [row[2] for row in ordered[::899]]


def test_order_by_breaks_ties_numerically(tmp_path):
    log = read(tmp_path, "user,item,time,step\nu,b,1,10\nu,a,1,9\n", order_by="step")
    assert [item for _, item, _ in rows(log)] == ["a", "b"]


def test_an_items_file_gives_attributes_but_not_free_text(tmp_path):
    (path := tmp_path / "items.csv").write_text("Title;SKU;Colour;Available\nA fine hat;1;red;yes\nA scarf;2;;no\n")
    described = read_descriptions(path, "item_id", LogSettings())
    assert (described.attributes, described.available) == ({"1": "colour=red", "2": ""}, {"1": True, "2": False})


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        ("sku,price\n1,9\n", b'{"attributes":{"price":"9"}}'),
        ("sku,available\n1,Out of stock\n", b'{"available":false}'),
        ("sku,available\n1,0\n1,17\n", b'{"available":true}'),
        ("sku,Sale,available\n1,,\n", b'{"attributes":{"sale":null}}'),
        ('{"sku": 1, "price": 9}\n{"sku": 2, "sale": true}\n', b'{"attributes":{"price":"9"}}'),
    ],
)
def test_a_row_of_an_items_file_changes_only_what_it_has_cells_for(tmp_path, content, sent):
    (path := tmp_path / "items.csv").write_text(content)
    assert encode_description(dict(read_descriptions(path, "item_id", LogSettings()).updates())["1"]) == sent


def test_an_availability_that_could_mean_either_is_refused(tmp_path):
    (path := tmp_path / "items.csv").write_text("sku,available\n1,yes\n2,nein\n")
    with pytest.raises(InputFileError, match="whether 'nein' means available"):
        read_descriptions(path, "item_id", LogSettings())


def test_a_spreadsheets_total_is_no_item(tmp_path):
    (path := tmp_path / "items.csv").write_text("item_id,price\n1,5\n2,7\nTotal,12\n,\n")
    assert list(read_descriptions(path, "item_id", LogSettings()).attributes) == ["1", "2"]


def test_an_items_file_without_a_header_starts_with_its_ids(tmp_path):
    (path := tmp_path / "films.dat").write_bytes(
        "".join(f"{n}::Café no {n}, The::Drama|War\n" for n in range(30)).encode("latin-1")
    )
    assert read_descriptions(path, "item_id", LogSettings()).attributes["0"] == "column_3=Drama\ncolumn_3=War"


def test_stragglers_are_told_from_the_steady_traffic(tmp_path):
    times = [*range(5000), *(5000 + 3600 * n for n in range(1, 40))]
    assert read(tmp_path, "user,item,time\n" + "".join(f"u,i,{time}\n" for time in times)).traffic_ends() == 4_999_000


def test_a_stray_quote_does_not_swallow_rows(tmp_path):
    with pytest.raises(InputFileError, match="stray quote in the row after 'u a 1 x'"):
        read(tmp_path, 'user,item,time,title\nu,a,1,x\nu,b,2,"Big box\nu,c,3,y\nu,d,4,12" pan\n')


def test_a_value_that_looks_like_a_header_is_not_taken_for_one(tmp_path):
    (path := tmp_path / "items.csv").write_text("1,video\n2,article\n3,gallery\n")
    assert list(read_descriptions(path, "item_id", LogSettings()).attributes) == ["1", "2", "3"]


@pytest.mark.parametrize("nothing", ["undefined", "NULL", "NaN", "(not set)", "[object Object]"])
def test_a_spelling_of_nothing_is_no_item_and_no_user(tmp_path, nothing):
    assert rows(read(tmp_path, f"{CLEAN}u,{nothing},1\n{nothing},i,1\n")) == MEANT
