import numpy as np
import pytest

import jaxpoly
from jaxpoly import plot


def test_a_class_keeps_its_colour_when_others_are_absent():
    x = np.arange(6).reshape(3, 2)
    every, last = plot.points(x, [0, 1, 2]).collections, plot.points(x, [2, 2, 2]).collections
    assert np.array_equal(every[2].get_facecolors(), last[0].get_facecolors())
    assert [dots.get_offsets().tolist() for dots in every] == x[:, None].tolist()


@pytest.mark.parametrize(
    ("labels", "names"),
    [([1.0, -1.0], ["-1", "1"]), ([True, False], ["False", "True"]), (["b", r"$\a$"], [r"\$\a\$", "b"])],
)
@pytest.mark.parametrize("d", [1, 2, 3])
def test_labels_of_any_kind_are_listed_in_order(labels, names, d):
    ax = plot.points(np.arange(2 * d).reshape(2, d), labels)
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


def test_betti_numbers_over_training():
    ax = plot.betti([(1, 0, 0, 0), (1, 2, 1, 0)], [0, 50])
    assert [list(line.get_ydata()) for line in ax.lines] == [[1, 1], [0, 2], [0, 1]]
    assert list(ax.lines[0].get_xdata()) == [0, 50]


def test_batches_give_means_and_standard_errors():
    ax = plot.betti([[(1, 0), (3, 0)], [(2, 0), (2, 0)]], [5, 6], xlabel="width")
    assert list(ax.lines[0].get_ydata()) == [2, 2] and ax.get_xlabel() == "width"
    band = set(map(tuple, ax.collections[0].get_paths()[0].vertices.round(9).tolist()))
    assert band == {(5, 1), (5, 3), (6, 2)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.points(np.zeros((3, 64))), "network.project"),
        (lambda: plot.points(np.zeros((3, 2)), [0, 1]), "each of 3 points"),
        (lambda: plot.points(np.zeros((200, 2)), np.arange(200) / 7), "continuous"),
        (lambda: plot.betti([]), "shape"),
        (lambda: plot.betti([(1, 0), (1, 0)], [1]), "each of 2 rows"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(jaxpoly.InputError, match=message):
        call()
