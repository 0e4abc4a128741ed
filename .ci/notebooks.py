"""Runs notebooks from top to bottom, each in an empty folder: `python .ci/notebooks.py [NOTEBOOK ...]`.

The cell tagged `install` is skipped, so they use the jaxpoly that is installed here.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent.parent / "notebooks"
CELL_SECONDS = 900


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if any(cell.outputs for cell in code):
        sys.exit(f"{path} is stored with outputs. Clear them.")
    if "install" not in code[0].metadata.get("tags", []):
        sys.exit(f"The first code cell of {path} must install the project, and be tagged `install`.")
    client = NotebookClient(notebook, timeout=CELL_SECONDS, skip_cells_with_tag="install")
    with TemporaryDirectory() as folder:
        client.execute(cwd=folder)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        start = time.perf_counter()
        run(path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
