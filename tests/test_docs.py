"""The docs' commands run, their links lead somewhere, and the reference leaves nothing out."""

import importlib
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import typer.main

from nearkin import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = ["", ".neighbors", ".impute", ".distributed", ".plot", ".explore"]


def test_the_commands_in_the_docs_and_in_help_run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv("examples/penguins.csv")
    table[10:].to_csv("train.csv", index=False)
    table[:10].assign(year=2010).to_csv("more.csv", index=False)
    table[:10].drop(columns="species").to_csv("new.csv", index=False)
    table[:10].drop(columns="species").to_excel("new.xlsx", index=False)
    texts = [page.read_text() for page in PAGES]
    texts += [command.callback.__doc__ for command in cli.app.registered_commands]
    lines = re.findall(
        r"(?m)^(?: +Example: )?nearkin ([a-z]+ .*\.(?:csv|xlsx|html|nearkin).*)", "\n".join(texts)
    )
    assert len(lines) > 15
    for line in dict.fromkeys(lines):
        assert cli.run(shlex.split(line, comments=True)) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def words_of(thing):
    """List the parameters, methods and properties that nearkin itself gives something."""
    if inspect.isclass(thing) and issubclass(thing, Warning):
        return []
    words = list(inspect.signature(thing).parameters)
    for owner in thing.__mro__ if inspect.isclass(thing) else ():
        if owner.__module__.startswith("nearkin"):
            own = vars(owner).items()
            words += [
                name for name, each in own if inspect.isfunction(each) or isinstance(each, property)
            ]
    return [word for word in words if not word.startswith("_")]


def test_the_reference_has_every_public_name():
    reference = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
    for module in map(importlib.import_module, (f"nearkin{name}" for name in MODULES)):
        for name in module.__all__:
            assert {name, *words_of(getattr(module, name))} - reference == set(), name


def test_the_command_line_page_has_every_command_and_option():
    page = (ROOT / "docs/command-line.md").read_text()
    for name, command in typer.main.get_command(cli.app).commands.items():
        assert f"`{name} " in page
        for option in command.params:
            spellings = [each for each in option.opts + option.secondary_opts if each[0] == "-"]
            assert not spellings or any(each in page for each in spellings), spellings
