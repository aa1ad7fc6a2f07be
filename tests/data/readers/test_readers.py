import datetime

import pandas as pd
import pytest

import recfast as rf

from support import list_event_rows

CANONICAL_CSV = "user,item,rating,time\n1,é,4.5,2024-03-25 10:00\n2,b,3,2024-03-04 09:30\n"
EXPECTED_ROWS = [(1, "é", 4.5, datetime.datetime(2024, 3, 25, 10)), (2, "b", 3, datetime.datetime(2024, 3, 4, 9, 30))]


@pytest.fixture(params=["one block", "one block per line"])
def write_csv(request, tmp_path, monkeypatch):
    """Return a function that writes a CSV file. With one block per line, records span blocks."""
    path = tmp_path / "events[1].csv"
    if request.param != "one block":
        read_blocks = rf.data.readers.table.read_blocks

        def split_blocks(*arguments):
            lines = b"".join(read_blocks(*arguments)).splitlines(True)
            yield from [b"".join(lines[:4]), *lines[4:]]

        monkeypatch.setattr("recfast.data.readers.table.read_blocks", split_blocks)

    def write_text(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


def replace_dates(first, second):
    return CANONICAL_CSV.replace("2024-03-25 10:00", first).replace("2024-03-04 09:30", second)


VARIANTS = {
    "clean": CANONICAL_CSV,
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "double colons": CANONICAL_CSV.replace(",", "::"),
    "semicolons and decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "mixed line ends": CANONICAL_CSV.replace("\n", "\r\n", 1).replace("00\n", "00\r"),
    "no trailing newline": CANONICAL_CSV.rstrip(),
    "titles": "Ratings, by user\n\nMarch,,,\n" + CANONICAL_CSV,
    "empty rows": CANONICAL_CSV.replace("\n", "\n\n,,,\n  \n"),
    "concatenated files": CANONICAL_CSV.replace("\n2,", "\n\ufeffuser,item,rating,time\n2,"),
    "spaces before quotes": CANONICAL_CSV.replace(",b,", ',  "b",'),
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CANONICAL_CSV.splitlines()),
    "column aliases": CANONICAL_CSV.replace("user,item,rating,time", "Customer ID,StockCode,RATING,InvoiceDate"),
    "spreadsheet ids": CANONICAL_CSV.replace("\n1,", "\n1.0,"),
    "offsets": replace_dates("2024-03-25T12:00:00+02:00", "2024-03-04T09:30:00Z"),
    "day first": replace_dates("25.03.2024 10:00", "04.03.2024 09:30"),
    "month first": replace_dates("3/25/2024 10:00 AM", "3/4/2024 9:30 AM"),
    "separate date and time columns": replace_dates("25/03/2024,10:00", "04/03/2024,09:30").replace(
        "time", "Date,Time"
    ),
    "month names": replace_dates("25 Mar 2024 10:00", "4 March 2024 09:30"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_events(write_csv, variant):
    assert list_event_rows(rf.read_interactions(write_csv(VARIANTS[variant]))) == EXPECTED_ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_encoding_must_be_explicit(write_csv, encoding):
    with pytest.raises(rf.InputError, match=r"is not utf-8 text.*encoding="):
        rf.read_interactions(write_csv(CANONICAL_CSV, encoding))
    assert list_event_rows(rf.read_interactions(write_csv(CANONICAL_CSV, encoding), encoding=encoding)) == EXPECTED_ROWS


def test_files_without_a_header(write_csv):
    names, body = ["user", "item", "rating", "time"], CANONICAL_CSV.partition("\n")[2]
    assert list_event_rows(rf.read_interactions(write_csv(body), names=names)) == EXPECTED_ROWS
    assert list_event_rows(rf.read_interactions(write_csv(CANONICAL_CSV), names=names)) == EXPECTED_ROWS
    with pytest.raises(rf.InputError, match="needs names="):
        rf.read_interactions(write_csv(body))
    with pytest.raises(rf.InputError, match="4 columns, but names= has 3"):
        rf.read_interactions(write_csv(body), names=names[:3])


def test_ids_stay_opaque(write_csv):
    items = ["nan", "NA", "null", "007", "7", "#8", "'9"]
    assert set(
        rf.read_interactions(write_csv("item,user\n" + "".join(f"{item},1\n" for item in items))).catalogue
    ) == set(items)
    data = rf.read_interactions(write_csv(f"user,item\n007,{2**64 - 1}\n7,0\n"))
    assert (list(data.users), list(data.catalogue)) == (["007", "7"], [0, 2**64 - 1])


def test_header_is_not_parsed_as_data(write_csv):
    with pytest.raises(rf.InputError, match="'who' looks like a header"):
        rf.read_interactions(write_csv("who,what\n1,2\n"), names=["user", "item"])


def test_literal_quotes_do_not_merge_rows(write_csv):
    path = write_csv('id\ttitle\n1\t"Heroes\n2\tLow\n3\tvinyl 12"\n')
    with pytest.raises(rf.InputError, match=r"line 2.*quotes=False"):
        rf.read_item_features(path, text="title")
    assert rf.read_item_features(path, text="title", title="title", quotes=False).titles == [
        '"Heroes',
        "Low",
        'vinyl 12"',
    ]


def test_times_with_exponents_are_not_rounded(write_csv):
    assert rf.read_interactions(write_csv(replace_dates("15e-1", "1e-1"))).times.tolist() == [1.5, 0.1]


def test_header_only_file_has_no_events(write_csv):
    assert len(rf.read_interactions(write_csv("user,item,rating,time\n"))) == 0


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1.234,5", "2"], {}, [1234.5, 2]),
        (["1,234.5", "1,000.0"], {}, [1234.5, 1000]),
        (["0,125", "1,250"], {}, [0.125, 1.25]),
        (["1 200", "1e2"], {}, [1200, 100]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"decimal": "."}, [1234]),
    ],
)
def test_number_formats(write_csv, cells, options, numbers):
    path = write_csv("user;item;qty\n" + "".join(f"1;1;{cell}\n" for cell in cells))
    assert rf.read_interactions(path, **options).weights.tolist() == numbers


def test_ambiguous_date_requires_time_format(write_csv):
    path = write_csv(replace_dates("05/03/2024", "04/03/2024"))
    with pytest.raises(rf.InputError, match=r"line 2, column 'time': '05/03/2024' could have the day or the month"):
        rf.read_interactions(path)
    assert str(rf.read_interactions(path, time_format="%d/%m/%Y").times[0]).startswith("2024-03-05")
    with pytest.raises(rf.InputError, match="does not match"):
        rf.read_interactions(write_csv(replace_dates("05/03/24", "04/03/24")), time_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'Title\nuser,item,rating\n\n1,"two\nlines",2\n,,\n1,b,good\n',
            r"line 7, column 'rating': 'good' is not a finite",
        ),
        ("user,item,rating\n1,a,1e999\n", "line 2, column 'rating': '1e999'"),
        ("user,item,qty\n1,a,\n", "line 2, column 'qty': a missing value"),
        ("user;item;rating\n1;a;1.234\n", "pass decimal="),
        ("user;item;rating\n1;a;1.5\n1;b;2,5\n", "line 3, column 'rating'"),
        ('user,item\n\n1,"a\nb"\n2,b,3\n', "line 5: 3 columns where 2 are expected"),
        ("user,item,rating\n1,a,1\n2,b\n", "line 3: 2 columns where 3 are expected"),
        ('user,item\n1,a\n2,"b\n3,c\n', "line 3: a quote is not closed"),
        (replace_dates("03/04/24", "03/05/24"), "pass time_format="),
        (replace_dates("2024-03-25", "03/04/24"), "line 3, column 'time'"),
        (replace_dates("25/03/2024", "03/25/2024"), "line 3, column 'time'"),
        ("user;item;rating\n1;1;4,125\n1;2;3.5\n", "line 2.*pass decimal="),
        ('user,item,qty\n1,1,"1,200"\n1,3,"12,00"\n', "line 2.*pass decimal="),
        ("user,item\n1,1\nTotal,2\n", "line 3.*a row of totals"),
        ("user,item\n1,1\n1.23457E+15,2\n", "line 3.*lost digits"),
        ("user,item,date,time\n1,1,2024-01-01,90\n", r"line 2, column 'date \+ time'"),
        (replace_dates("13/04/24 10:00:00.123456", "31/03/23 10:00:00.123456"), "pass time_format="),
        ("who,what\n1,2\n", "its columns are 'who', 'what'"),
        ("\n\n", "is empty"),
    ],
)
def test_invalid_file_error_states_the_cause(write_csv, text, message):
    with pytest.raises(rf.InputError, match=message):
        rf.read_interactions(write_csv(text))


def test_missing_file_and_empty_directory_raise(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nothing\.csv does not exist"):
        rf.read_interactions(tmp_path / "nothing.csv")
    with pytest.raises(rf.FileError, match="cannot read"):
        rf.read_interactions(tmp_path)


def test_a_frame_is_not_a_list_of_files():
    with pytest.raises(rf.InputTypeError, match="not DataFrame"):
        rf.read_interactions(pd.DataFrame({"user": [1]}))


def test_item_file_matches_from_frame(write_csv):
    path = write_csv('movieId,title,genres,price\n9,"Heat, The",Crime|Drama,2\n3,,Drama,\n5,Up,,4\n')
    features = rf.read_item_features(path, text=["title"], tags=["genres"], numbers="price", title="title")
    table = {
        "id": [9, 3, 5],
        "title": ["Heat, The", None, "Up"],
        "genres": ["Crime|Drama", "Drama", None],
        "price": [2, None, 4],
    }
    expected = rf.ItemFeatures.from_frame(table, text=["title"], tags=["genres"], numbers="price")
    assert (list(features.ids), features.titles) == ([9, 3, 5], ["Heat, The", "", "Up"])
    assert features.matrix.toarray().tolist() == expected.matrix.toarray().tolist()


@pytest.mark.parametrize("marker", ["NULL", "\\N", "#N/A"])
def test_null_marker_among_integer_ids_is_missing(write_csv, marker):
    path = write_csv(f"user,item,rating\n{marker},5,1\n17850.0,6,2\n3,{marker},3\n{marker},{marker},4\n4,7,5\n")
    data = rf.read_interactions(path)
    assert (data.users[:], data.catalogue[:], data.ratings.tolist(), data.n_dropped) == ([4, 17850], [6, 7], [2, 5], 3)
    assert marker in rf.read_interactions(path, na_values=[]).users
    assert rf.read_interactions(write_csv(f"user,item\n{marker},1\nann,2\n")).n_dropped == 1
