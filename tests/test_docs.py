import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import passlens
from passlens.app.cli import build, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
COOKBOOK = ROOT / "docs" / "cookbook.md"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with the files that the cookbook has its reader make."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    page = COOKBOOK.read_text("utf-8")
    for names, sample in re.findall(r"^\| (`.*`) \| `(.*)` \|$", page, re.MULTILINE):
        for name in re.findall(r"`(.*?)`", names):
            shutil.copy(ROOT / "sample_models" / sample, name)
    for name, text in re.findall(r"`([\w.]+)`:\n\n```onnx\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text, "utf-8")
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, folder):
    (script := folder / "examples.py").write_text(
        "\n".join(EXAMPLE.findall(page.read_text("utf-8")))
    )
    runpy.run_path(str(script))


@pytest.mark.parametrize(
    "job", COOKBOOK.read_text("utf-8").split("\n## ")[1:], ids=lambda job: job.splitlines()[0]
)
def test_the_cookbook_prints_what_it_shows(job, folder, capsys):
    """A line that is shown must be printed, with anything in place of "..."."""
    commands = re.findall(r"^\$ passlens (.*)\n((?:[^$`].*\n)*)", job, re.MULTILINE)
    assert commands
    for command, shown in commands:
        hurry = ["--seconds", "0.2"] * command.startswith("bench")
        with pytest.raises(SystemExit) as ended:
            main([*shlex.split(command, comments=True), *hurry])
        printed = capsys.readouterr().out
        assert ended.value.code == command.endswith("# exits with 1"), printed
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}", printed, re.MULTILINE), f"{line}\nis not in\n{printed}"


def test_every_flag_that_a_page_gives_a_command_exists():
    commands = typer.main.get_command(build()).commands
    flags = {name: {f for p in c.params for f in p.opts} for name, c in commands.items()}
    unknown = [
        (page.name, name, flag)
        for page in PAGES
        for name, rest in re.findall(r"\bpasslens (\w+) ([^`\n#]*)", page.read_text("utf-8"))
        for flag in re.findall(r" (--?[a-z][\w-]*)", " " + re.sub(r'".*?"', "", rest))
        if name in flags and flag not in flags[name]
    ]
    assert unknown == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_api_page_names_every_export():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in passlens.__all__ if f"`{name}" not in page] == []


def test_the_command_reference_is_current():
    generate = runpy.run_path(str(ROOT / "docs" / "generate_cli.py"))["generate"]
    assert (ROOT / "docs" / "cli.md").read_text("utf-8") == generate(), "Run docs/generate_cli.py."
