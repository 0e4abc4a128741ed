"""The examples of the README and of each page run, and the pages match the package."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import jaxpoly

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    assert set(namespace) > {"__name__", "__builtins__"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    classes = [value for value in map(vars(jaxpoly).get, jaxpoly.__all__) if isinstance(value, type)]
    names = {*jaxpoly.__all__, *jaxpoly.plot.__all__, *jaxpoly.tropical.__all__}
    names |= {
        name for c in classes for base in c.__mro__ if "jaxpoly" in base.__module__ for name in vars(base)
    }
    assert sorted(name for name in names if name[0] != "_" and not re.search(rf"\b{name}\b", text)) == []


def test_the_architecture_page_names_every_folder():
    folders = [path.parent.name for path in Path(jaxpoly.__file__).parent.glob("*/__init__.py")]
    assert [name for name in folders if f"`{name}`" not in (ROOT / "docs/architecture.md").read_text()] == []
