"""The options of the readers, and the summary of their input."""

import inspect
import shlex
from pathlib import Path

import pandas as pd
import pytest

import recfast as rf
from recfast.cli import build_parsers, main
from recfast.cli.options.readers import EVENT_OPTIONS, ID_OPTIONS, ITEM_OPTIONS
from recfast.data import read_ids

EVENTS = "user,item,rating\n1,10,5\n1,11,0\n2,10,4\n2,12,5\n"
TYPED_EVENTS = "user,item,kind,order\n1,a,view,o1\n1,b,Ping,o1\n"
FIT = "fit events.csv --model popularity -o model"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").write_text(EVENTS)


@pytest.fixture
def run_command(capsys):
    def run_cli(command: str, expected_code: int = 0):
        capsys.readouterr()
        try:
            code = main(shlex.split(command))
        except SystemExit as error:
            code = error.code
        output = capsys.readouterr()
        assert code == expected_code, output.err
        return output

    return run_cli


@pytest.mark.parametrize(
    ("reader", "reader_options", "commands", "supplied"),
    [
        (rf.read_interactions, EVENT_OPTIONS, "fit update evaluate compare", {"path", "threads"}),
        (rf.read_item_features, ITEM_OPTIONS, "fit evaluate compare", {"path", "threads"}),
        (read_ids, ID_OPTIONS, "fit update recommend similar remove-users remove-items", {"path", "role", "id_type"}),
    ],
)
def test_every_reader_parameter_is_an_option(reader, reader_options, commands, supplied):
    expected = set(map(reader_options.get_dest, inspect.signature(reader).parameters.keys() - supplied))
    for command in commands.split():
        dests = {action.dest for action in build_parsers()[1][command]._actions}
        assert {dest for dest in dests if dest.startswith(reader_options.get_dest(""))} == expected


@pytest.mark.parametrize("command", build_parsers()[1])
def test_help_is_printed(run_command, command):
    assert "--threads" in run_command(f"{command} --help").out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--na-values 12,11", "2 events"),
        ("--na-values 12 --na-values 11", "2 events"),
        ("--na-values item=11,12,user=1", "1 events"),
        ("--na-values item=11 --na-values user=2", "1 events"),
        ("--without rating", "unused columns ['rating']"),
    ],
)
def test_summary_reflects_event_options(run_command, options, expected):
    assert expected in run_command(f"{FIT} {options}").err


def test_na_values_marks_zero_rating_as_unrated(run_command):
    assert "1 unrated" in run_command(f"{FIT} --na-values rating=0").err


@pytest.mark.parametrize(
    "options",
    ["--na-values NA --na-values rating=0", "--event-weights view", "--event-weights a=nan", "--user-type float"],
)
def test_malformed_values_are_usage_errors(run_command, options):
    assert f"argument {options.split()[0]}" in run_command(f"{FIT} {options}", 2).err


def test_id_type_and_catalogue_options(run_command):
    Path("catalogue.csv").write_text("code;note\n13;x\n12;x\n11;x\n10;x\n")
    run_command(f"{FIT} --user-type str --item-type str --catalogue catalogue.csv --ids-column code")
    assert (rf.load("model").users[:], rf.load("model").catalogue[:]) == (["1", "2"], ["13", "12", "11", "10"])
    assert "also an input" in run_command("fit events.csv --catalogue catalogue.csv -o catalogue.csv", 1).err
    assert "has --user-type str" in run_command("update model events.csv --user-type int", 1).err


def test_item_table_options_and_coverage(run_command):
    Path("items.csv").write_text("item;title;tags;price\n10;The red hat;a/b,c;1,5\n11;Red cap;?;2\n99;Hat;a;3\n")
    options = "--text title --tags tags --numbers price --tag-separator / --items-na-values tags=? --items-decimal ,"
    options += " --id-type str --longest-phrase 1 --stop-words red --min-items-per-term 1 --max-terms 1"
    summary = run_command(f"{FIT} --items items.csv {options}").err
    assert "describes 2 of the events' 3 item ids" in summary
    assert rf.load("model").items.names == ["title:hat", "tags=a", "tags=b,c", "price"]
    assert set(rf.load("model").catalogue) == {"10", "11", "12", "99"}
    assert "differ" in run_command(f"{FIT} --items items.csv --id-type str --item-type int", 1).err
    assert "--max-terms applies to the item table" in run_command(f"{FIT} --max-terms 1", 1).err
    Path("today.csv").write_text("user,item,rating\n3,12,5\n3,99,5\n")
    assert "describes 1 of the events' 2 item ids" in run_command("update model today.csv").err


def test_sheet_is_selected_by_name_then_by_index(run_command):
    with pd.ExcelWriter("book.xlsx") as book:
        for name in ("2024", "0"):
            pd.DataFrame({"user": [f"of {name}"], "item": ["a"]}).to_excel(book, sheet_name=name, index=False)
    for sheet, expected in (("2024", "of 2024"), ("0", "of 0"), ("1", "of 0")):
        run_command(f"fit book.xlsx --sheet {sheet} --model popularity -o model")
        assert rf.load("model").users[:] == [expected]
    assert "has no sheet 2" in run_command("fit book.xlsx --sheet 2 -o model", 1).err


def test_id_files_use_prefixed_options(run_command):
    run_command(FIT)
    Path("ids.csv").write_text("11;1\n", "utf-16")
    options = "--ids-encoding utf-16 --ids-names first,second --ids-column"
    assert "allow: 1 of" in run_command(f"recommend model --allow ids.csv {options} first").err
    run_command(f"remove-users model --users ids.csv {options} second")
    assert rf.load("model").users[:] == [2]


def test_event_columns_and_weights_default_to_saved_model(run_command):
    Path("events.csv").write_text(TYPED_EVENTS)
    run_command(f"{FIT} --event-type kind --session order --event-weights ping=3,view=0.5")
    Path("today.csv").write_text("user,item,kind,order\n2,a,view,o2\n2,b,Ping,o2\n2,c,poke,o2\n")
    changed = run_command("update model today.csv --event-weights poke=2 --event-weights ping=4", 1).err
    assert "read the events with --event-weights Ping=3,view=0.5" in changed
    for command in ("evaluate", "update"):
        summary = run_command(f"{command} model today.csv --event-weights poke=2").err
        assert "event_type='kind', session='order', event_weights={'Ping': 3.0, 'poke': 2.0, 'view': 0.5}" in summary


def test_na_values_default_to_saved_model(run_command):
    Path("events.csv").write_text("user,item,rating\n1,a,0\n1,b,8\n")
    run_command(f"{FIT} --na-values rating=0")
    Path("today.csv").write_text("user,item,rating\n2,a,0\n")
    assert "1 unrated" in run_command("update model today.csv").err


def test_update_ignores_event_type_unused_in_fit(run_command):
    Path("events.csv").write_text(TYPED_EVENTS.replace("kind", "event_type"))
    run_command(f"{FIT} --without event-type")
    Path("today.csv").write_text("user,item,event_type\n2,a,poke\n")
    assert "unused columns ['event_type']" in run_command("update model today.csv").err


def test_partitioned_input_directory_may_contain_output(run_command):
    for label, user in (("view", 1), ("purchase", 2)):
        Path(f"logs/event_type={label}").mkdir(parents=True)
        Path(f"logs/event_type={label}/part.csv").write_text(f"user,item\n{user},a\n")
    assert "2 events" in run_command("fit logs --model popularity -o logs/model").err
    assert "also an input" in run_command("fit logs -o logs/event_type=view/part.csv", 1).err
    assert "already has the events in" in run_command("update logs/model logs/event_type=view", 1).err


@pytest.mark.parametrize("output", ["-", "lists.csv"])
def test_escaped_cells_are_counted_and_read_back(run_command, output):
    Path("events.csv").write_text("user,item\n1,-Nx3ab\n2,b\n")
    run_command(FIT)
    for option, item, expected_prefix in (("", "'-Nx3ab", "escaped 1 "), ("--no-escape-formulas", "-Nx3ab", "")):
        stdout, summary = run_command(f"recommend model --user 2 -o {output} {option}")
        Path("block.csv").write_text(table := stdout or Path(output).read_text())
        assert (f",{item}," in table, summary[:10]) == (True, expected_prefix)
        assert "block: 1 of" in run_command("recommend model --block block.csv").err
