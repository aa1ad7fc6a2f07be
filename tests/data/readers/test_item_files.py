"""Item tables and lists of ids."""

import pytest

import recfast as rf
from recfast.data import guess_item_columns, read_ids

CANONICAL_CSV = 'id,title,genres,price\n9,"Heat, The",Crime|Drama,2.5\n3,Été,Drama,\n5,Up,,4.25\n6,Go,,3\n'
TABLE = {
    "id": [9, 3, 5, 6],
    "title": ["Heat, The", "Été", "Up", "Go"],
    "genres": ["Crime|Drama", "Drama", None, None],
    "price": [2.5, None, 4.25, 3],
}
VARIANTS = {
    "clean": CANONICAL_CSV,
    "semicolons and decimal commas": CANONICAL_CSV.replace(",", ";").replace("; The", ", The").replace(".", ","),
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "titles": "Product\n\nMarch,,,\n" + CANONICAL_CSV,
    "other line ends": CANONICAL_CSV.replace("\n", "\r"),
    "spaces": CANONICAL_CSV.replace(",D", " , D").replace("\n5,", "\n 5 ,\t"),
    "not available": CANONICAL_CSV.replace("Drama,\n", "Drama,N/A\n"),
    "identical duplicate rows": CANONICAL_CSV + '9.0,"Heat, The",Crime|Drama,2.50\n',
}


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text):
        (tmp_path / "items.csv").write_bytes(text.encode())
        return tmp_path / "items.csv"

    return write_text


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_features(write_csv, variant):
    columns = {"text": "title", "tags": "genres", "numbers": "price", "title": "title"}
    features = rf.read_item_features(write_csv(VARIANTS[variant]), **columns)
    expected = rf.ItemFeatures.from_frame(TABLE, **columns)
    assert (features.ids, features.titles) == (expected.ids, expected.titles)
    assert features.matrix.toarray().tolist() == expected.matrix.toarray().tolist()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_line_of_separators_inside_a_cell_is_text(write_csv, newline):
    path = write_csv('id,title\n1,"a\n,,,\nb"\n;;;\n2,c\n'.replace("\n", newline))
    assert rf.read_item_features(path).titles == ["a\n,,,\nb", "c"]


def test_conflicting_rows_raise_or_use_the_mode(write_csv):
    path = write_csv("sku,name,family\nB,mug,\nA,lamp,y\nB,cup,\nB,cup,\nB,,x\nA,bulb,y\n")
    with pytest.raises(rf.InputError, match=r"line 4, column 'name': 'cup' differs .*'B'.*line 2.*'commonest'"):
        rf.read_item_features(path, text="name")
    features = rf.read_item_features(path, groups="family", repeated="commonest")
    assert (list(features.ids), features.titles, features.names) == (
        ["B", "A"],
        ["cup", "bulb"],
        ["name:bulb", "name:cup"],
    )
    assert features.groups["family"].members.to_dense().tolist() == [[1, 0], [0, 1]]


def test_missing_ids_are_counted(write_csv):
    features = rf.read_item_features(write_csv("id,name\n1,mug\n,lamp\n,\n"), id_type=str)
    assert (list(features.ids), "1 rows dropped for a blank id" in repr(features)) == (["1"], True)


def test_columns_are_inferred_from_names_and_values(write_csv):
    rows = [
        f"{n},Mug {n},Holds {n} cups of tea,{'ab'[n % 2]}|c,{['Oak', 'Tin'][n % 2]},£{n % 2}.50,"
        f"https://example.com/{n % 2},2024-01-0{n % 2 + 1},{n % 2} kg,{['sold', 'here'][n % 2]},X{n}Q{n}Z"
        for n in range(8)
    ]
    path = write_csv("\n".join(["Product Code,Name,Blurb,Rooms,Material,RRP,Photo,Added,Mass,stockStatus,Ref", *rows]))
    assert guess_item_columns(path) == {
        "id": "Product Code",
        "title": "Name",
        "text": ["Name", "Blurb"],
        "tags": ["Rooms"],
        "categories": ["Material"],
    }


@pytest.mark.parametrize(
    ("text", "options", "ids"),
    [
        ("7\n\n3\n7\n", {}, [7, 3]),
        ("7\n3\n", {"id_type": str}, ["7", "3"]),
        ("StockCode\r\n7\r\n3\r\n", {}, [7, 3]),
        ("pen\nbook\nblue mug\n", {}, ["pen", "book", "blue mug"]),
        ("In stock\nname,sku\nmug,A1\n", {}, ["A1"]),
        ("item,customer_id\n1,2\n", {"role": "user"}, [2]),
        ("name;id\nann;2\n", {"role": "user"}, [2]),
        ("selected\n7\n", {"column": "selected"}, [7]),
        ("item\n", {}, []),
        ("", {}, []),
    ],
)
def test_read_ids_parses_id_lists(write_csv, text, options, ids):
    assert list(read_ids(write_csv(text), **options)) == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [("selected\n7\n3\n", "line 1.*looks like a header"), ("1,2\n3,4\n", "no column"), ("1\n\n2\nx\n", "line 4.*'x'")],
)
def test_read_ids_rejects_ambiguous_input(write_csv, text, message):
    with pytest.raises(rf.InputError, match=message):
        read_ids(write_csv(text), id_type=int)
