"""`jaxpoly check`, and the commands' cache of compiled programs."""

import re
from importlib import import_module

import jax
import pytest
from reference import Reference

from jaxpoly._cli.__init__ import use_persistent_cache

check = import_module("jaxpoly._cli.check")  # the package has a function of that name


@pytest.mark.parametrize("case", check.cases(), ids=lambda case: case.name)
def test_the_known_answers_are_the_references(case):
    exact = Reference(case.layers, (check._BOX.lower, check._BOX.upper))
    reach = sum(abs(x) for point in exact.vertices.values() for x in point)
    assert case.answer == (exact.f_vector, exact.decision_boundary().betti(), pytest.approx(reach, rel=1e-10))


@pytest.mark.slow
def test_this_device_passes(run):
    out, err = run("check")
    assert err == "" and "FAILED" not in out
    assert jax.devices()[0].device_kind in out.splitlines()[0]
    assert len(re.findall(r"call +[345] known answers agree", out)) == 3
    assert len(re.findall(r"^(vertices|networks) / s +[1-9][\d,]+ ", out, re.MULTILINE)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [{"f_vector": (1, 2, 3)}, {"betti": (9, 0, 0)}, {"reach": 138.7}])
def test_a_disagreement_is_named_and_fails(run, monkeypatch, wrong):
    first = check.cases()[0]
    monkeypatch.setattr(check, "cases", lambda: [first._replace(answer=first.answer._replace(**wrong))])
    monkeypatch.setattr(check, "_traced", check._eager)  # these three would take most of a minute
    monkeypatch.setattr(check, "_vertex_rate", lambda: "untimed")
    monkeypatch.setattr(check, "_network_rate", lambda: "untimed")
    out, err = run("check", status=1)
    assert out.count("FAILED: 'generic' gave") == 4 and out.count("untimed") == 2
    assert "4 of 6 checks failed" in err


@pytest.fixture
def updates(monkeypatch, tmp_path):
    """The settings that would change, for a user who has made none."""
    made = {}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(jax.config, "update", made.__setitem__)
    settings = {"jax_compilation_cache_dir": None, "jax_enable_compilation_cache": True}
    monkeypatch.setattr(type(jax.config), "values", settings)
    return made


def test_a_command_keeps_its_programs_in_a_private_folder(run, updates, tmp_path):
    run("analyze missing.npz", status=1)
    assert updates == {"jax_compilation_cache_dir": str(tmp_path / "jaxpoly")}
    assert (tmp_path / "jaxpoly").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "choice", [{"jax_compilation_cache_dir": "mine"}, {"jax_enable_compilation_cache": False}]
)
def test_the_users_choice_of_cache_stands(updates, tmp_path, choice):
    jax.config.values.update(choice)
    use_persistent_cache()
    assert updates == {} and list(tmp_path.iterdir()) == []


def test_a_folder_that_cannot_be_made_is_done_without(updates, tmp_path):
    (tmp_path / "jaxpoly").write_text("a file in the way")
    use_persistent_cache()
    assert updates == {}
