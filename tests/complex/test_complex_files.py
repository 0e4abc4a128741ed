"""`save` and `load`."""

from pathlib import Path

import networks
import numpy as np
import pytest
from exactness.compare import as_params, assert_exact
from reference import Reference
from same import assert_identical

import jaxpoly

VERSION_1 = Path(__file__).parent / "version_1"
SAVED = {
    "box": (networks.integer((2, 5, 4, 1), 1), (-1.0, 2.0)),
    "low_rank": (networks.low_rank((2, 5, 4, 1), 1), None),
    "classifier": (networks.integer_classifier((2, 5, 4, 1), 1), None),
}


@pytest.fixture
def saved(tmp_path):
    jaxpoly.complex_of(networks.normal((2, 8, 8, 1))).save(path := tmp_path / "complex.npz")
    return path


@pytest.mark.parametrize("kind", networks.MAKERS)
@pytest.mark.parametrize("domain", [None, jaxpoly.Box([-1, 0], 2)])
def test_round_trip(kind, domain, tmp_path):
    cx = jaxpoly.complex_of(as_params(networks.MAKERS[kind]((2, 8, 8, 1), 0)), domain=domain)
    cx.save(tmp_path / "any name")
    loaded = jaxpoly.load(str(tmp_path / "any name"))
    assert_identical(loaded, cx)
    assert np.array_equal(loaded.vertices, cx.vertices)
    assert (loaded.domain, loaded.exact_signs) == (domain, cx.exact_signs)
    assert loaded.decision_boundary().betti() == cx.decision_boundary().betti()


@pytest.mark.parametrize("name", SAVED)
def test_version_1_opens_whole(name):
    cx, box = jaxpoly.load(VERSION_1 / f"{name}.npz"), SAVED[name][1]
    layers = [(layer.kernel, layer.bias) for layer in cx.network.layers]
    assert_exact(cx, Reference(layers, box), box)
    with np.load(VERSION_1 / f"{name}.npz", allow_pickle=False) as file:
        assert file["version"] == 1
        assert np.array_equal(file["signs"], cx.signs) and np.array_equal(file["vertices"], cx.vertices)


def test_a_slice_keeps_its_frame(tmp_path):
    network = jaxpoly.slice_through(networks.normal((5, 8, 8, 1)), np.eye(5)[:3])
    jaxpoly.complex_of(network, level=1).save(tmp_path / "slice.npz")
    assert np.array_equal(jaxpoly.load(tmp_path / "slice.npz").network.lift([1, 2]), network.lift([1, 2]))


def test_a_truncated_or_altered_file_is_refused(saved):
    whole, expected = saved.read_bytes(), jaxpoly.load(saved)
    for size in range(0, len(whole), 211):
        saved.write_bytes(whole[:size])
        with pytest.raises(jaxpoly.InputError):
            jaxpoly.load(saved)
        saved.write_bytes(whole[:size] + bytes([whole[size] ^ 0x55]) + whole[size + 1 :])
        try:
            assert_identical(jaxpoly.load(saved), expected)  # the byte was one that nothing reads
        except jaxpoly.InputError as error:
            assert saved.name in str(error)


def test_foreign_newer_and_missing_files(saved):
    with np.load(saved) as file:
        arrays = dict(file)
    for contents, message in (
        ({"kernel": np.eye(2)}, "not a complex"),
        (arrays | {"version": 2}, "version 2"),
        (arrays | {"kernel_0": np.array([print], object)}, "damaged"),
        (arrays | {"skeleton_error": np.zeros(3)}, "damaged"),
    ):
        np.savez(saved, **contents)
        with pytest.raises(jaxpoly.InputError, match=message):
            jaxpoly.load(saved)
    with pytest.raises(jaxpoly.InputError, match="nothing"):
        jaxpoly.load(saved.with_name("nothing.npz"))


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    before, cx = saved.read_bytes(), jaxpoly.load(saved)
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(jaxpoly.JaxpolyError, match="No space"):
        cx.save(saved)
    assert list(saved.parent.iterdir()) == [saved] and saved.read_bytes() == before
