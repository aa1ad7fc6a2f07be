"""Errors name the options of the running command."""

import ast
import shlex
from pathlib import Path

import pytest

import recfast as rf
from recfast.cli import build_parsers, main
from recfast.cli.messages import format_option
from recfast.cli.options.readers import EVENT_OPTIONS, ITEM_OPTIONS
from recfast.errors import Argument
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import check_choice, check_integer, check_number

PARSERS = build_parsers()[1]
EVENTS = "user,item,time\n1,a,2024-01-01\n1,b,2024-01-02\n2,a,2024-01-03\n2,c,2024-01-04\n3,b,2024-01-05\n"


@pytest.fixture(autouse=True)
def saved_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").write_text(EVENTS)
    Path("items.csv").write_text("item,title\na,Red hat\nb,Red cap\n")
    assert main(["fit", "events.csv", "-o", "model"]) == 0


def get_error(capsys, command: str) -> str:
    capsys.readouterr()
    assert main(shlex.split(command)) == 1
    return capsys.readouterr().err.splitlines()[-1]


def test_every_argument_in_the_source_has_an_option():
    names = {
        node.args[0].value
        for path in Path(rf.__file__).parent.rglob("*.py")
        if "spark" not in path.parts
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in ("Argument", "Parameter", "Alternative")
        and isinstance(node.args[0], ast.Constant)
    }
    assert names >= {"encoding", "rank", "split"}
    names_with_option = {
        name for name in names for parser in PARSERS.values() if format_option(Argument(name), parser, None, "als")
    }
    assert names_with_option == names


@pytest.mark.parametrize(
    ("reader", "name", "value", "expected"),
    [
        (EVENT_OPTIONS, "item_type", str, "--item-type str"),
        (EVENT_OPTIONS, "quotes", False, "--no-quotes"),
        (EVENT_OPTIONS, "escape", "\\", "--escape '\\'"),
        (EVENT_OPTIONS, "sep", "\t", "--sep '\\t'"),
        (EVENT_OPTIONS, "time_format", "-%d", "--time-format=-%d"),
        (EVENT_OPTIONS, "event_weights", {"view": 1, "ping": 1.0}, "--event-weights view=1,ping=1"),
        (EVENT_OPTIONS, "event_weights", {"a, b=c": 2}, "--event-weights '\"a, b=c=2\"'"),
        (ITEM_OPTIONS, "quotes", False, "--items-no-quotes"),
        (ITEM_OPTIONS, "id_type", str, "--id-type str"),
    ],
)
def test_formatted_option_round_trips(reader, name, value, expected):
    assert format_option(Argument(name, value), PARSERS["fit"], reader) == expected
    options = PARSERS["fit"].parse_args(["data", "-o", "model", *shlex.split(expected)])
    assert reader.get_arguments(options) == {name: value}


@pytest.mark.parametrize(
    ("content", "command", "expected"),
    [
        (b"user,item\n1,1.23457E+15\n", "fit bad -o new", "--item-type str"),
        (b"user,item,qty\n1,a,\n", "fit bad -o new", "--without weight"),
        (b"user,item,event_type\n1,a,ping\n", "fit bad -o new", "ping=1 with your weights, or --without event-type"),
        (b"user,item,rating\n1,a,see sep=x mmap=True\n", "fit bad -o new", "'see sep=x mmap=True'"),
        (b"item,title\na,\xff\n", "fit events.csv --items bad -o new", "pass --items-encoding,"),
        (b"item,title\na,x\na,y\n", "fit events.csv --items bad --repeated error -o new", "--repeated commonest"),
        (b"\xff\n", "recommend model --block bad", "pass --ids-encoding,"),
        (b"\xff\n", "fit events.csv --catalogue bad -o new", "pass --ids-encoding,"),
        (b"x,y\n1,2\n", "recommend model --users bad", "pass --ids-column;"),
        (b"x,y\n1,2\n", "remove-items model --items bad", "pass --ids-column;"),
        (
            b"user,item\n1,a\n",
            "evaluate bad --split last",
            "--split last needs times, and this data has none: use --split random",
        ),
        (b"", "recommend model -k 0", ": -k must be at least 1"),
        (b"", "recommend model --user 9 --cold error", "pass --cold popular or --cold skip"),
        (b"", "recommend model --max-per family=0", "--max-per family=N must be at least 1"),
        (b"", "recommend model --max-per family=1", "run recfast fit with --items FILE and --groups COLUMNS"),
        (b"", "fit events.csv --half-life 3 -o new", "pass --half-life 3d for days"),
        (b"", "fit events.csv --set rank=-1 -o new", ": --set rank=N must be"),
        (b"", "fit events.csv --set amounts=x -o new", ": --set amounts=VALUE must be"),
        (b"", "fit events.csv --model bpr --set learning_rate=1e30 -o new", "a lower --set learning_rate=N"),
        (b"", "fit events.csv --items items.csv --max-terms 0 -o new", ": --max-terms must be"),
    ],
)
def test_errors_name_options(capsys, content, command, expected):
    Path("bad").write_bytes(content)
    assert expected in get_error(capsys, command)


@pytest.mark.parametrize(
    ("module", "command", "expected"),
    [
        ("persistence.container", "info model", "pass --mmap to map the file"),
        ("models.linear.ease", "fit events.csv --model ease -o new", "use --model graph-filter or --model als instead"),
        ("kernels.linalg.lapack", "fit events.csv --set rank=1 -o new", "use a lower --set rank=N"),
        (
            "kernels.search.neighbors",
            "fit events.csv --items items.csv -o new",
            "--model graph-filter --set neighbors=N",
        ),
        ("kernels.search.results", "recommend model", "use a lower -k, or request fewer lists"),
        (
            "kernels.search.neighbors",
            "update model events.csv --force",
            "(recfast update MODEL has no option for neighbors: run recfast fit with --model NAME --set neighbors=N)",
        ),
    ],
)
def test_memory_errors_name_options(capsys, monkeypatch, module, command, expected):
    monkeypatch.setattr(f"recfast.{module}.require_memory", lambda _, *message: require_memory(1 << 60, *message))
    assert get_error(capsys, command).endswith(expected)


def test_hint_with_available_option_suggests_no_other_command(capsys):
    assert main(["fit", "events.csv", "--half-life", "3d", "-o", "model"]) == 0
    Path("today.csv").write_text("user,item\n4,a\n")
    assert get_error(capsys, "update model today.csv").endswith("name the time column with --time")


def test_compare_names_a_command_that_sets_a_hyperparameter(capsys, monkeypatch):
    monkeypatch.setattr("recfast.models.linear.ease.invert_in_place", lambda *_: False)
    assert get_error(capsys, "compare events.csv --models ease").endswith(
        "no option for regularization: run recfast evaluate with --model NAME --set regularization=N)"
    )


@pytest.mark.parametrize(
    ("check", "value"),
    [
        (lambda value: check_integer("size", value, 1), 0),
        (lambda value: check_integer("size['key']", value), "1"),
        (lambda value: check_number("size", value, above=0), -1),
        (lambda value: check_choice("size", value, ("small",)), "large"),
    ],
)
def test_checks_set_the_parameter_and_the_value(check, value):
    with pytest.raises(rf.RecfastError, match=r"^size\S* must be") as raised:
        check(value)
    assert (raised.value.parameter, raised.value.value) == ("size", value)
