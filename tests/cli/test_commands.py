import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import recfast as rf
from recfast.cli import main
from recfast.cli.options.models import MODELS

from model_cases import DATA, TABLE, build_item_table


def test_demo_requires_no_optional_package():
    disable_imports = "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'pandas', 'polars', 'pyarrow']))"
    script = f"{disable_imports}; from recfast.cli import main; main(['demo'])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "User 20001" in result.stdout
    assert [line.split()[:2] for line in result.stdout.splitlines()[-4:-2]] == [
        ["popularity", "0.6527"],
        ["content", "0.4431"],
    ]


def test_movielens_demo(dataset_directory, capsys):
    assert main(["demo", "--movielens", str(dataset_directory / "ml-100k"), "--threads", "3"]) == 0
    output = capsys.readouterr().out
    for expected in (f"SIMD level: {rf.simd_level()}, threads: 3", "Star Wars (1977)", "biased MF", "RMSE"):
        assert expected in output


def test_invalid_movielens_directory_is_reported(tmp_path, capsys):
    assert main(["demo", "--movielens", str(tmp_path)]) == 1
    assert "is not a MovieLens directory" in capsys.readouterr().err


@pytest.mark.subprocess
def test_missing_pyarrow_error_has_install_command(tmp_path):
    (tmp_path / "events.csv").write_text("user,item\n1,a\n")
    script = "import sys; sys.modules['pyarrow'] = None; from recfast.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "evaluate", tmp_path / "events.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "recfast: reading files needs pyarrow: pip install pyarrow\n")


@pytest.fixture
def saved_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_frame("pandas").to_csv("events.csv", index=False)
    table = pd.DataFrame(TABLE).assign(tags=lambda rows: rows["tags"].str.join("|"))
    table.replace("Item 4", "=Item\x1b[2J 4").to_csv("items.csv", index=False)
    assert main(["fit", "events.csv", "--items", "items.csv", "--groups", "family", "-o", "model"]) == 0
    return rf.load("model")


def run_and_parse_csv(capsys, *arguments):
    capsys.readouterr()
    assert main(arguments) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


def test_fit_prints_inferred_columns_and_options_override_them(saved_model, capsys):
    main(["fit", "events.csv", "--items", "items.csv", "-o", "model"])
    summary = capsys.readouterr().err
    assert all(choice in summary for choice in ("rating='rating'", "id='id'", "title='title'", "tags=['tags']"))
    main(["fit", "events.csv", "--without", "rating", "--items", "items.csv", "--categories", "family", "-o", "model"])
    assert rf.load("model").items.names == ["family=f0", "family=f1", "family=f2"]
    assert not any(word in capsys.readouterr().err for word in ("rating=", "\r"))


@pytest.mark.parametrize("name", MODELS)
def test_fit_recommend_update_and_evaluate_each_model(name, saved_model, capsys):
    fit_options = ["--items", "items.csv", "--groups", "family", "--model", name.upper(), "--half-life", "300"]
    assert main(["fit", "events.csv", *fit_options, "-o", "model"]) == 0
    Path("stock.txt").write_text("\n".join(DATA.catalogue[3:]))
    constraints = ["--allow", "stock.txt", "--max-per", "family=2", "--diversity", "0.2", "-k", "4"]
    expected = rf.load("model").recommend(k=4, allow=DATA.catalogue[3:], max_per={"family": 2}, diversity=0.2)
    output = run_and_parse_csv(capsys, "recommend", "model", *constraints)
    assert output.groupby("user")["item"].agg(list).to_dict() == expected

    Path("today.csv").write_text("user,item,rating,time\n7,i001,5,1000\n")
    assert main(["update", "model", "today.csv"]) == 0
    assert "7" in rf.load("model").users
    Path("tomorrow.csv").write_text("user,item,rating,time\n7,i002,5,1001\n")
    for arguments in (["model", "tomorrow.csv"], ["events.csv", *fit_options]):
        capsys.readouterr()
        assert main(["evaluate", *arguments, "-k", "3", "--json"]) == 0
        assert json.loads(capsys.readouterr().out).keys() >= {"ndcg@3", "n_users", "n_fallback"}


def test_recommend_and_similar_match_python_api(saved_model, capsys):
    output = run_and_parse_csv(capsys, "recommend", "model", "--user", "u003", "--user", "unknown", "-k", "2")
    assert output["item"].tolist()[:2] == saved_model.recommend("u003", 2)["u003"]
    assert output["source"].tolist() == ["model", "model", "fallback", "fallback"]
    assert run_and_parse_csv(capsys, "recommend", "model", "--basket", "i001")[
        "item"
    ].tolist() == saved_model.recommend_for("i001")
    similar = run_and_parse_csv(capsys, "similar", "model", "--item", "i001")["similar"].tolist()
    assert similar == saved_model.similar_items("i001")["i001"]
    similar = run_and_parse_csv(capsys, "similar", "model", "--user", "u001")["similar"].tolist()
    assert similar == saved_model.similar_users("u001")["u001"]
    assert main(["info", "model"]) == 0
    assert "40, such as 'u000'" in capsys.readouterr().out


def test_batches_are_written_to_one_file(saved_model, monkeypatch):
    monkeypatch.setattr("recfast.cli.commands.recommend.ROWS_PER_BATCH", 25)
    for name, read in (("lists.parquet", pd.read_parquet), ("lists.csv", pd.read_csv)):
        assert main(["recommend", "model", "-o", name]) == 0
        assert read(name)["item"].tolist() == saved_model.recommend().to_frame()["item"].tolist()
    assert "'=Item\x1b[2J 4" in set(read(name)["title"])


def test_terminal_output_has_table_and_progress_bar(saved_model, capsys, monkeypatch):
    monkeypatch.setattr("recfast.cli.commands.recommend.ROWS_PER_BATCH", 25)
    monkeypatch.setattr("recfast.runtime.progress.DISPLAY_DELAY_SECONDS", 0)
    capsys.readouterr()
    main(["recommend", "model", "--no-escape-formulas"])
    assert capsys.readouterr().err == ""
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    main(["recommend", "model"])
    table, stderr = capsys.readouterr()
    assert table.split()[:6] == ["user", "rank", "item", "title", "score", "source"]
    assert ("=Item [2J 4" in table, "ranking:" in stderr, "ranking:" in table) == (True, True, False)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit missing.csv -o new", 1, "missing.csv"),
        ("fit events.csv -o events.csv", 1, "also an input"),
        ("fit events.csv -o missing/new", 1, "parent directory does not exist"),
        ("fit events.csv --model invalid -o new", 2, "'invalid' is not one of graph-filter"),
        ("fit events.csv --model content -o new", 1, "pass --items"),
        ("fit events.csv --set depth=3 -o new", 1, "no hyperparameter 'depth'"),
        ("fit events.csv --encoding utf-32 -o new", 1, "pass --encoding"),
        ("fit events.csv", 2, "required: -o"),
        ("recommend events.csv", 1, "not a recfast model"),
        ("recommend model -k 0", 1, "k must be at least 1"),
        ("recommend model --user unknown --cold error -o new.csv", 1, "'unknown'"),
        ("recommend model -o new", 1, "suffix must be one of"),
        ("recommend model --user \udcff -o new.csv", 1, "cannot be encoded as UTF-8"),
        ("recommend model --block model", 1, "--ids-encoding"),
        ("similar model --item typo", 1, "no item 'typo'"),
        ("evaluate model", 1, "DATA is missing"),
    ],
)
def test_errors_print_one_line_and_modify_no_file(saved_model, capsys, command, code, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    capsys.readouterr()
    with pytest.raises(SystemExit, match=str(code)):
        sys.exit(main(command.split()))
    output, stderr = capsys.readouterr()
    (error,) = [line for line in stderr.splitlines() if not line.startswith("read ")]
    assert (output, message in error) == ("", True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_string_item_table_ids_match_integer_event_ids(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("events.csv").write_text("user,item\n1,10\n1,11\n2,10\n")
    Path("items.csv").write_text("item,title\n10,Red hat\n11,Red scarf\nPOST,Postage\n")
    assert main(["fit", "events.csv", "--items", "items.csv", "-o", "model"]) == 0
    assert run_and_parse_csv(capsys, "recommend", "model", "--user", "2.0")["title"][0] == "Red scarf"


@pytest.mark.subprocess
def test_broken_pipe_exits_without_error(saved_model):
    command = [sys.executable, "-m", "recfast", "recommend", "model"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_repeated_constraint_options_are_combined(saved_model, capsys):
    for name, items in {"a": DATA.catalogue[:9], "b": DATA.catalogue[3:], "c": ["i004"], "d": ["i005"]}.items():
        Path(name).write_text("\n".join(items))
    constraints = [
        "--allow",
        "a",
        "--allow",
        "b",
        "--block",
        "c",
        "--block",
        "d",
        "--basket",
        "i006",
        "--basket",
        "i007",
    ]
    assert set(run_and_parse_csv(capsys, "recommend", "model", *constraints)["item"]) == {"i003", "i008"}


def test_update_adds_new_items_from_full_item_table(saved_model):
    pd.DataFrame(build_item_table(range(32))).assign(tags="t1").to_csv("items.csv", index=False)
    Path("today.csv").write_text("user,item,rating\nnew,i030,5\n")
    assert main(["update", "model", "today.csv", "--items", "items.csv"]) == 0
    model = rf.load("model")
    assert model.items.titles_of(["i031"]) == ["Item 31"]
    assert len(model.recommend("u000", allow=["i030", "i031"], max_per={"family": 1})["u000"]) == 1


@pytest.mark.subprocess
@pytest.mark.skipif(not Path("/dev/stdout").exists(), reason="there is no /dev/stdout")
def test_output_to_dev_stdout_appends(saved_model):
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        subprocess.run(
            [sys.executable, "-m", "recfast", "recommend", "model", "-o", "/dev/stdout", "--format", "csv"], stdout=log
        )
    assert Path("log").read_text().startswith("earlier\nuser,rank")


@pytest.mark.parametrize(
    "command",
    [
        "fit ev*.csv -o events.csv",
        "fit -o items.csv events.csv",
        "update model ev*.csv -o events.csv",
        "compare --report items.csv events.csv",
        "recommend model --allow it*.csv -o items.csv",
    ],
)
def test_output_never_overwrites_data_files(saved_model, capsys, command):
    before = [Path(name).read_bytes() for name in ("events.csv", "items.csv")]
    assert main(command.split()) == 1
    assert "use another output path" in capsys.readouterr().err
    assert [Path(name).read_bytes() for name in ("events.csv", "items.csv")] == before


def test_update_defaults_to_fitted_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, item in (("old", "mug"), ("new", "lamp")):
        Path(name).write_text(f"user,sku,label,qty\n1,77,{item},-1\n")
    assert main(["fit", "old", "--model", "popularity", "--item", "label", "--without", "weight", "-o", "model"]) == 0
    assert main(["update", "model", "new"]) == 0
    model = rf.load("model")
    assert model.columns == {"user": "user", "item": "label"}
    assert (model.catalogue[:], model.recommend(2).scores(2)) == (["mug", "lamp"], [1, 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--trials 3", "pass --tune"),
        ("--split last --test-fraction 0.5", "omit --test-fraction"),
        ("--min-rating 99", "no rating reaches"),
    ],
)
def test_inapplicable_options_are_rejected(saved_model, capsys, options, cause):
    assert main(["evaluate", "events.csv", *options.split()]) == 1
    assert cause in capsys.readouterr().err
