"""Runs the examples of the README and of every page under docs/.

A page's Python blocks run in order, in one namespace. One that follows the line
`<!-- not run: reason -->` is only compiled. Commands run if their file is a shipped data set, and
otherwise only their options are checked.
"""

import re
import shlex
import shutil
import sys
import textwrap
import types
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import genboot as gb
from genboot.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run.*?-->\s*)?^ *```(\w+)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def check_command(words, run):
    if run and words[1:] and Path(words[1]).is_file():
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
    elif words and not {"--help", "--version"} & set(words):
        typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])


# Some examples are there to show a warning.
@pytest.mark.filterwarnings("default::genboot.errors.GenbootWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in gb.datasets.path("anes96").parent.glob("*.csv"):
        shutil.copy(file, tmp_path)
    session = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", session)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        skipped, language, code = block[1], block[2], textwrap.dedent(block[3])
        if language == "python":
            # Padded, so that a traceback gives the page's own line numbers.
            compiled = compile("\n" * text.count("\n", 0, block.start(3)) + code, page, "exec")
            if not skipped:
                exec(compiled, vars(session))
        elif language in ("sh", "bash", "shell", "console"):
            for line in re.findall(
                r"(?m)^(?:\$ |\.venv/bin/)?genboot (.*)", code.replace("\\\n", "")
            ):
                check_command(shlex.split(re.split(" [>|] ", line)[0], comments=True), not skipped)


def test_the_reference_has_every_public_name():
    documented = re.findall(r"(?m)^::: .*\.(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert set(gb.__all__) <= set(documented)
