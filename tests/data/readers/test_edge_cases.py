"""Inputs that are easy to misparse: each gives the expected events, or an actionable error."""

import datetime
import decimal
import gzip
import os
import tracemalloc
import uuid

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recfast as rf

from support import list_event_rows


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "events.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return rf.read_interactions(tmp_path / "events.csv", **options)

    return read


def save_sheet(path, rows, edit_sheet):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    edit_sheet(workbook.active)
    workbook.save(path)
    return path


class TestRows:
    def test_unescaped_quotes_do_not_merge_rows(self, read_text):
        text = 'user,item,note\n1,1,a\n2,2,"Best of\n3,3,b\n4,4,c\n5,5,vinyl 12"\n'
        with pytest.raises(rf.InputError, match=r"line 3: a quoted cell spans several rows.*quotes=False") as exc_info:
            read_text(text)
        assert exc_info.value.line == 3
        assert (len(read_text(text, quotes=False)), len(read_text(text, escape='"'))) == (5, 2)

    def test_a_data_row_is_not_the_header(self, read_text):
        with pytest.raises(rf.InputError, match=r"actor_id.*actor_type.*object_id.*object_type"):
            read_text("actor_id,actor_type,object_id,object_type\n101,user,9001,video\n102,user,9002,video\n")

    def test_header_with_an_index_column_is_detected(self, read_text):
        with pytest.raises(rf.InputError, match=r"user_id.*thing.*score"):
            read_text(",user_id,thing,score\n0,1,2,3\n1,4,5,6\n")

    @pytest.mark.parametrize("patterns", [[""], ["**/*.csv"], ["**/*.csv", "*/part.csv"], ["**/**/*.csv"]])
    def test_partitioned_directories(self, tmp_path, patterns):
        for user, directory in enumerate(["date=2024-01-01", "date=2024-01-02", "_temporary/0/date=2024-01-03"]):
            (tmp_path / directory).mkdir(parents=True)
            (tmp_path / directory / "part.csv").write_text(f"user,item\n{user},7\n")
        (tmp_path / "_SUCCESS").touch()
        data = rf.read_interactions([tmp_path / pattern for pattern in patterns])
        assert list_event_rows(data) == [(0, 7, datetime.datetime(2024, 1, 1)), (1, 7, datetime.datetime(2024, 1, 2))]

    def test_merged_cells_take_the_merged_value(self, tmp_path):
        rows = [["user", "item"], [1, 7], [None, 8], [None, 9], [None, 5], [2, 7]]
        data = rf.read_interactions(save_sheet(tmp_path / "a.xlsx", rows, lambda sheet: sheet.merge_cells("A2:A4")))
        assert (list_event_rows(data), data.n_dropped) == ([(1, 7), (1, 8), (1, 9), (2, 7)], 1)

    def test_oversized_sheet_extent_is_rejected(self, tmp_path):
        path = save_sheet(tmp_path / "a.xlsx", [["user", "item"], [1, 7]], lambda sheet: sheet.cell(2**20, 2**14, 1))
        with pytest.raises(rf.LimitError, match="XFD1048576"):
            rf.read_interactions(path)

    def test_truncation_during_the_read_is_detected(self, tmp_path, read_text, monkeypatch):
        read_blocks = rf.data.readers.table.read_blocks

        def truncate_file(*arguments):
            for block in read_blocks(*arguments):
                os.truncate(tmp_path / "events.csv", 10 + 4 * 300_000)
                yield block

        monkeypatch.setattr("recfast.data.readers.table.read_blocks", truncate_file)
        with pytest.raises(rf.FileError, match="truncated while it was being read"):
            read_text("user,item\n" + "1,2\n" * 600_000)

    @pytest.mark.parametrize(
        ("line", "message"), [(b"," * 8_000_000, "20,000 columns"), (b"a" * 2**25, "16 MB")], ids="ab"
    )
    def test_oversized_header_is_rejected(self, read_text, line, message):
        with pytest.raises(rf.LimitError, match=message):
            read_text(gzip.compress(b"user,item" + line + b"\n1,2\n", 1))

    def test_gzip_is_streamed(self, read_text):
        content = gzip.compress(b"user,item,note\n") + gzip.compress(b"1,2,%b\n" % (b"x" * 10_000) * 100) * 200
        tracemalloc.start()
        try:
            n_events, peak_size = len(read_text(content, threads=1)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert n_events == 20_000
        assert peak_size < 50e6  # the text takes 200 MB


class TestIds:
    def test_a_marker_among_integers_is_missing(self, read_text):
        data = read_text("user,item\n1,7\nNA,7\nNA,8\n4,7\n")
        assert (list(data.users), data.n_dropped, data.dropped) == ([1, 4], 2, {"NA user": 2})
        assert "2 NA user" in repr(data)

    def test_missing_markers_in_string_ids(self, read_text):
        text = "user,item\nann,nan\nNULL,mug\nbo,NA\nbo,null\nbo,mug\n"
        assert list_event_rows(read_text(text)) == [("ann", "nan"), ("bo", "NA"), ("bo", "mug"), ("bo", "null")]
        assert list(read_text(text, na_values=[]).users) == ["NULL", "ann", "bo"]
        assert list(read_text(text, na_values={"user": ["bo"]}).users) == ["NULL", "ann"]

    def test_id_equal_to_its_column_name_is_kept(self, tmp_path):
        (tmp_path / "lists.csv").write_text("user,item\n1,a\n2,item\nuser,item\n")
        assert list(rf.data.read_ids(tmp_path / "lists.csv")) == ["a", "item"]

    def test_rounded_float32_ids_are_rejected(self, tmp_path):
        table = pa.table({"user": np.array([20000000, 20000001], np.float32), "item": [1, 2]})
        pq.write_table(table, tmp_path / "a.parquet")
        for read, source in (rf.read_interactions, tmp_path / "a.parquet"), (rf.Interactions.from_frame, table):
            with pytest.raises(rf.InputError, match="not an exact integer"):
                read(source)

    def test_whitespace_padded_ids_match_a_block_list(self, tmp_path):
        data = rf.Interactions.from_frame({"user": [1, 2], "item": ["mug  ", " lamp"]})
        (tmp_path / "block.txt").write_text("mug  \n")
        lists = rf.Popularity().fit(data).recommend(3, block=rf.data.read_ids(tmp_path / "block.txt"))
        assert lists.to_frame("polars")["item"].to_list() == ["lamp"]

    @pytest.mark.parametrize("build_frame", [dict, pd.DataFrame, pa.table, pa.record_batch, pl.DataFrame, pl.LazyFrame])
    def test_decimal_and_uuid_ids(self, build_frame):
        table = {"user": [decimal.Decimal(12), decimal.Decimal(3)], "item": [uuid.UUID(int=1), uuid.UUID(int=2)]}
        expected = [(3, str(uuid.UUID(int=2))), (12, str(uuid.UUID(int=1)))]
        assert list_event_rows(rf.Interactions.from_frame(build_frame(table))) == expected


class TestRoles:
    def test_weight_and_quantity_are_ambiguous(self, read_text):
        text = "customer_id,sku,quantity,weight\n1,book,2,0\n"
        with pytest.raises(rf.InputError, match=r"'quantity'.*'weight'"):
            read_text(text)
        assert list_event_rows(read_text(text, weight="quantity")) == [(1, "book", 2)]

    def test_event_types_have_default_weights(self, read_text):
        data = read_text("user,item,event_type\n1,1,view\n1,2,Add To Cart\n1,3,purchase\n1,4,return\n")
        assert data.weights.tolist() == [1, 2, 5, -8]
        assert list(data.event_types[data.event_type_index]) == ["view", "Add To Cart", "purchase", "return"]

    def test_an_unknown_event_type_lists_the_labels(self, read_text):
        text = "user,item,event_type\n1,1,view\n1,2,zap\n"
        with pytest.raises(rf.InputError, match=r"'view', 'zap'.*event_weights=") as exc_info:
            read_text(text)
        error = exc_info.value
        assert (error.parameter, error.value, error.line) == ("event_type", "zap", 3)
        assert error.file.endswith("events.csv")
        assert read_text(text, event_weights={"zap": 30}).weights.tolist() == [1, 30]
        assert read_text(text, event_type=False).weights is None

    def test_missing_quantity_defaults_to_one_with_event_types(self, read_text):
        data = read_text("user,item,event,quantity\n1,2,view,0\n1,3,purchase,2\n1,4,view,\n")
        assert data.weights.tolist() == [1, 10, 1]

    def test_account_and_device_ids_are_ambiguous(self, read_text):
        with pytest.raises(rf.InputError, match="'user_id' and 'user_pseudo_id' both match the user role"):
            read_text("user_id,user_pseudo_id,item_id\n,7.1,a\n")

    def test_generic_column_with_unknown_labels_is_unused(self, read_text):
        data = read_text("user,item,type\n1,1,book\n1,2,film\n")
        assert (data.weights, data.unused_columns) == (None, ("type",))

    def test_sessions_stay_aligned_with_events(self, read_text):
        data = read_text("user,item,invoice,rating\n1,1,B7,1\n,1,Z9,5\n1,2,A3,5\n2,2,,5\n", session="invoice")
        assert (list(data.sessions), data.session_index.tolist()) == (["A3", "B7"], [1, 0, -1])
        positives = data.filter(min_rating=4)
        assert (positives.sessions[positives.session_index[0]], positives.session_index[1]) == ("A3", -1)

    def test_review_export_column_names_are_recognized(self, read_text):
        data = read_text('{"reviewerID": "A", "asin": "B0", "overall": 1.0, "unixReviewTime": 1400000000, "vote": 2}')
        assert list_event_rows(data) == [("A", "B0", 1, 1400000000)]
        assert "rating='overall', time='unixReviewTime', unused columns ['vote']" in repr(data)

    def test_unrated_events(self, read_text):
        text = "user,item,rating\n0,1,\n0,2,n/a\n0,3,0\n0,4,-1\n0,5,8\n"
        assert "2 unrated" in repr(read_text(text))
        data = read_text(text, na_values={"rating": [0, -1, "n/a"]})
        assert (np.isnan(data.ratings).tolist(), data.n_dropped) == ([True] * 4 + [False], 0)


class TestTimes:
    def test_a_zone_abbreviation_is_ambiguous(self, read_text):
        with pytest.raises(rf.InputError, match=r"line 2.*BST.*ambiguous"):
            read_text("user,item,time\n1,1,2024-03-31 03:00:00 BST\n")

    @pytest.mark.parametrize(
        ("cell", "expected"),
        [
            ("2024-02-03 10:20:30 -0500", (2024, 2, 3, 15, 20, 30)),
            ("20240131", (2024, 1, 31)),
            ("2024013112", (2024, 1, 31, 12)),
        ],
    )
    def test_offsets_and_compact_dates(self, read_text, cell, expected):
        assert list_event_rows(read_text(f"user,item,date\n1,1,{cell}\n")) == [(1, 1, datetime.datetime(*expected))]

    @pytest.mark.parametrize("cell", ["00000000", "20240230"])
    def test_invalid_compact_date_is_rejected(self, read_text, cell):
        with pytest.raises(rf.InputError, match=r"line 2.*%Y%m%d"):
            read_text(f"user,item,date\n1,1,{cell}\n1,2,20240131\n1,3,20240201\n")

    @pytest.mark.parametrize("options", [{}, {"time_format": "%Y%m%d %H%M%S"}])
    def test_compact_date_and_time_columns(self, read_text, options):
        data = read_text("user,item,date,time\n1,2,20240101,093000\n", **options)
        assert list_event_rows(data) == [(1, 2, datetime.datetime(2024, 1, 1, 9, 30))]

    def test_mixed_unix_units_are_rejected(self, tmp_path):
        (tmp_path / "2020.csv").write_text("user,item,time\n1,1,1600000000000\n")
        (tmp_path / "2023.csv").write_text("user,item,time\n1,2,1700000000\n")
        with pytest.raises(rf.InputError, match=r"2023\.csv.*in Unix seconds.*2020\.csv.*milliseconds"):
            rf.read_interactions(tmp_path)


class TestErrors:
    def test_backslash_escaped_quote_requires_escape(self, read_text):
        text = '"User-ID";"ISBN";"Book-Rating"\n"1";"0001";"5"\n"2";"\\"0002\\"";"7"\n'
        with pytest.raises(rf.InputError, match=r"line 3.*escape="):
            read_text(text)
        assert list_event_rows(read_text(text, escape="\\")) == [(1, "0001", 5), (2, '"0002"', 7)]

    @pytest.mark.parametrize("line", [38_357, 383_570])
    @pytest.mark.parametrize(("row", "message"), [(b'1,"2\n', "not closed"), (b"1,\xe9\n", "not utf-8")])
    def test_parse_error_has_the_line_number(self, read_text, line, row, message):
        with pytest.raises(rf.InputError, match=f"line {line}: .*{message}") as exc_info:
            read_text(b"user,item\n" + b"1,2\n" * (line - 2) + row + b"1,2\n" * 9)
        assert exc_info.value.line == line

    def test_json_array_is_parsed(self, read_text):
        assert list_event_rows(read_text('[\n {"user": 1, "item": 2},\n {"item": 4, "user": 3}\n]')) == [(1, 2), (3, 4)]

    @pytest.mark.parametrize(
        ("cell", "expected"),
        [("$9.5", 9.5), ("\u22123", -3), ("(2)", -2), ("($2.50)", -2.5), ("4-", -4), ("\uff14\uff0e\uff15", 4.5)],
    )
    def test_currency_and_minus_signs(self, read_text, cell, expected):
        assert read_text(f"user,item,weight\n1,1,{cell}\n").weights.tolist() == [expected]

    @pytest.mark.parametrize("separator", ",. \xa0")
    def test_unix_times_with_thousands_separators(self, read_text, separator):
        assert read_text(f"user\titem\ttime\n1\t1\t964{separator}982{separator}703\n").times.tolist() == [964982703]

    def test_line_breaks_in_the_first_rows(self, read_text):
        assert list_event_rows(read_text('user,item\n"5\n5","5\n5"\n"a",b\n')) == [("5\n5", "5\n5"), ("a", "b")]
