"""A program written against a release keeps working. `released_names.txt` may only ever gain lines."""

import inspect
from functools import reduce
from pathlib import Path

import networks
import pytest

import jaxpoly
from jaxpoly._cli import main

RELEASED = Path(__file__).with_name("released_names.txt").read_text().splitlines()
FLAGS = {
    "analyze": "box json key layout level max-vertices mesh negative-slope order output plot save",
    "demo": "seed",
}


def member(owner, name):
    """A field of a record has no value on its class, so it gives its annotation."""
    fields = inspect.get_annotations(owner) if isinstance(owner, type) else {}
    return getattr(owner, name) if hasattr(owner, name) else fields[name]


def parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def by_position(some):
    return [each.name for each in some if each.kind is not each.KEYWORD_ONLY]


@pytest.mark.parametrize("line", RELEASED)
def test_a_name_takes_the_arguments_that_it_took(line):
    path, has_arguments, arguments = line.partition("(")
    found = reduce(member, path.split("."), jaxpoly)
    assert found is not None
    if not has_arguments:
        return
    before = parameters(eval(f"lambda {arguments[:-1]}: None"))
    now = {each.name: each for each in parameters(found)}
    assert by_position(now.values())[: len(by_position(before))] == by_position(before)
    for old in before:
        default = now.pop(old.name).default
        assert old.default in (old.empty, default)
    assert [name for name, new in now.items() if new.default is new.empty] == []


def test_tuples_unpack_as_they_did():
    cx = jaxpoly.complex_of(networks.normal((2, 8, 8, 1)), domain=jaxpoly.Box(-1, 1))
    boundary = cx.decision_boundary()
    for result, fields in (
        (cx.rays(), "edges origins directions"),
        (cx.vertex_changes(cx), "gained lost"),
        (cx.linear_regions().halfspaces(), "normals offsets regions"),
        (boundary.components(), "bounded unbounded"),
        (boundary.mesh(), "vertices faces"),
    ):
        assert all(part is getattr(result, name) for part, name in zip(result, fields.split(), strict=True))


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags_are_still_there(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    words = capsys.readouterr().out.split()
    assert [flag for flag in FLAGS[command].split() if f"--{flag}" not in words] == []
