"""The examples in the README and the manual run, and their links point to existing files."""

import re
import shlex
from pathlib import Path

import pytest

import recfast as rf
from recfast import cli

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def read_code_blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL))


@pytest.fixture
def shop_files(tmp_path, monkeypatch):
    """Write the input files of the documented commands."""
    monkeypatch.chdir(tmp_path)
    rows = rf.datasets.subscribers().interactions.to_frame("pandas")
    rows["time"] = 1_700_000_000 + 86_400 * (rows.index % 90)
    Path("logs").mkdir()
    for name in ("sales.csv", "logs/may.csv"):
        rows.to_csv(name, index=False)
    rows.assign(time=rows["time"] + 90 * 86_400).to_csv("today.csv", index=False)
    items = sorted(set(rows["item"]))
    Path("products.csv").write_text("item,title,family\n" + "".join(f"{i},The {i} service,{i[0]}\n" for i in items))
    Path("in-stock.txt").write_text("\n".join(items[:20]))


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "(?:python|sh)")])
def test_examples_print_the_output_in_their_comments(page, shop_files, capsys):
    code = read_code_blocks(page, "python")
    exec(compile(code, page, "exec"), {})
    printed = capsys.readouterr().out
    for expected in re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE):
        assert expected in printed
    for command in re.findall(r"^recfast (.*)", read_code_blocks(page, "sh"), re.MULTILINE):
        assert cli.main(shlex.split(command, comments=True)) == 0


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", PAGES[page].read_text(encoding="utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
