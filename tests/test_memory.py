import re

import pytest

import jaxpoly
from jaxpoly import _memory


@pytest.mark.parametrize("version", [0, 1])
def test_a_containers_page_cache_is_free(version, tmp_path, monkeypatch):
    files = _memory._GROUP_VERSIONS[version]._replace(root=str(tmp_path))
    prefix = ["", "total_"][version]
    (tmp_path / files.limit).write_text("1000\n")
    (tmp_path / files.use).write_text("990\n")
    (tmp_path / "memory.stat").write_text(f"shmem 50\n{prefix}active_file 600\n{prefix}inactive_file 40\n")
    monkeypatch.setattr(_memory, "_GROUP_VERSIONS", [files])
    monkeypatch.setattr(_memory, "_groups", lambda: {""})
    assert _memory.available() == 650


@pytest.mark.parametrize("free", [0, 5e7, 1.2e9, 6.4e10])
@pytest.mark.parametrize("share", [0.9001, 0.95, 1.01, 1e6])
def test_a_refusals_figures_show_why(free, share, monkeypatch):
    monkeypatch.setattr(_memory, "available", lambda: free)
    with pytest.raises(jaxpoly.TooLargeError) as refusal:
        _memory.require(max(share * free, 4e7), "This")
    (needed, unit), (allowed, same_unit) = re.findall(r"([\d,.]+) ([GM]B)", str(refusal.value))
    assert unit == same_unit and float(needed.replace(",", "")) > float(allowed.replace(",", ""))
