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


@pytest.mark.parametrize(("name", "box"), [("low_rank", None), ("slice", (-1, 2)), ("step", None)])
def test_version_2_opens_whole(name, box):
    path = VERSION_1.with_name("version_2") / f"{name}.npz"
    cx = jaxpoly.load(path)
    assert_exact(cx, Reference(cx.network.layers, box), box)
    assert cx.network.domain is None and (cx.network.frame is not None) == (name == "slice")
    with np.load(path, allow_pickle=False) as file:
        assert file["version"] == 2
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
        (arrays | {"version": 4}, "version 4"),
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


@pytest.mark.parametrize("kind", ["normal", "integer", "low_rank", "plateau", "integer_classifier"])
@pytest.mark.parametrize("domain", [None, jaxpoly.Box([-1, 0], 2)])
def test_subcomplexes_round_trip(kind, domain, tmp_path):
    params = networks.MAKERS[kind]((2, 8, 8, 1), 0)
    cx = jaxpoly.complex_of(params, domain=domain)
    solids = [cx.class_region(1)] if "classifier" in kind else [cx.sublevel_set(), cx.superlevel_set()]
    for part in (cx.decision_boundary(), jaxpoly.boundary_of(params, domain=domain), *solids):
        part.save(tmp_path / "part.npz")
        loaded = jaxpoly.load(tmp_path / "part.npz")
        assert_identical(loaded, part)
        assert (loaded.name, loaded.betti(), loaded.measure()) == (part.name, part.betti(), part.measure())
        if domain is not None:
            np.testing.assert_equal(loaded.mesh(), part.mesh())


def test_an_empty_boundary_round_trips(tmp_path):
    jaxpoly.boundary_of(networks.normal((2, 8, 8, 1)), domain=jaxpoly.Box(0, 1), level=1e6).save(
        tmp_path / "x"
    )
    assert jaxpoly.load(tmp_path / "x").f_vector == (0, 0, 0)


def test_an_edit_to_any_array_is_refused(saved):
    with np.load(saved) as file:
        arrays = dict(file)
    for name, array in arrays.items():
        edits = [{other: arrays[other] for other in arrays if other != name}]
        if array.size and array.dtype.kind != "U":
            edits.append(arrays | {name: array - array.dtype.type(1)})
        for edited in edits:
            np.savez(saved, **edited)
            with pytest.raises(jaxpoly.InputError, match=saved.name):
                jaxpoly.load(saved)


def test_a_file_packed_anew_with_notes_still_opens(saved):
    expected = jaxpoly.load(saved)
    with np.load(saved) as file:
        arrays = dict(file)
    np.savez_compressed(saved, notes="epoch 3", lower=0, **dict(reversed(arrays.items())))
    assert_identical(jaxpoly.load(saved), expected)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_saving_over_a_file_keeps_its_permissions(saved, mode):
    saved.chmod(mode)
    link = saved.with_name("link.npz")
    link.symlink_to(saved)
    jaxpoly.load(saved).decision_boundary().save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == mode
    assert jaxpoly.load(saved).name == "decision boundary"


def test_a_new_file_has_the_usual_permissions(saved):
    saved.with_name("plain").touch()
    assert saved.stat().st_mode == saved.with_name("plain").stat().st_mode


def test_a_folder_is_not_replaced(saved):
    with pytest.raises(jaxpoly.InputError, match="folder"):
        jaxpoly.load(saved).save(saved.parent)
