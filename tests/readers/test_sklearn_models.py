"""scikit-learn's MLPs and pipelines."""

import numpy as np
import pytest
from readers.model_zoo import assert_close, points
from scipy import special
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from jaxpoly import InputError, Network, boundary_of, complex_of, complexes_of, slice_through

pytestmark = pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
X = points(count=40).astype(np.float64) * [0.5, 0.1] + [1, 0.5]
SMALL = {"hidden_layer_sizes": (5, 4), "max_iter": 3, "random_state": 1}


class Renamed(preprocessing.StandardScaler):
    pass


class Clipped(preprocessing.StandardScaler):
    def transform(self, x, copy=None):
        return super().transform(x).clip(-1e9, 1e9)


STEPS = [
    Renamed(),
    "passthrough",
    preprocessing.StandardScaler(),
    preprocessing.StandardScaler(with_mean=False),
    preprocessing.RobustScaler(),
    preprocessing.MinMaxScaler((-1, 2)),
    preprocessing.MinMaxScaler(clip=True),
    preprocessing.MaxAbsScaler(),
    make_pipeline(preprocessing.StandardScaler(), PCA(whiten=True)),
]


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_a_regressor_after_each_step(step):
    model = make_pipeline(step, MLPRegressor(**SMALL)).fit(X, X)
    assert_close(Network.from_params(model)(points()), model.predict(points()))


@pytest.mark.parametrize(
    ("labels", "probabilities"),
    [
        (X[:, 0] > 1, lambda z: special.expit(np.hstack([-z, z]))),
        (np.arange(40) % 3, lambda z: special.softmax(z, 1)),
        (X > 0.5, special.expit),
    ],
    ids=["two classes", "three classes", "several labels"],
)
def test_a_classifier_is_read_as_its_logits(labels, probabilities):
    model = MLPClassifier(**SMALL).fit(X, labels)
    assert_close(probabilities(Network.from_params(model)(points())), model.predict_proba(points()))


def test_a_scaler_that_works_in_place():
    model = make_pipeline(preprocessing.StandardScaler(copy=False), MLPRegressor(**SMALL)).fit(X.copy(), X)
    assert_close(Network.from_params(model)(points()), model.predict(points().copy()))


def test_several_labels_have_no_single_boundary():
    model = MLPClassifier(**SMALL).fit(X, X > 0.5)
    for given in model, Network.from_params(model), slice_through(model, X[:3]):
        for entry in (
            complex_of,
            boundary_of,
            lambda one: complexes_of([one]),
            lambda one: complex_of(one, size=8),
        ):
            with pytest.raises(InputError, match=r"multilabel .* output=j"):
                entry(given)
    assert_close(special.expit(complex_of(model, output=1).network(X)), model.predict_proba(X)[:, 1:])


def test_a_search_and_a_slice():
    search = GridSearchCV(MLPRegressor(**SMALL), {"alpha": [0.1]}, cv=2).fit(X, X[:, 0])
    line = slice_through(search, points()[:2])
    assert_close(line(points(1)), search.predict(line.lift(points(1))))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (MLPRegressor(activation="tanh", **SMALL), "'tanh'"),
        (MLPRegressor(loss="poisson", **SMALL), "'exp'"),
        (make_pipeline(preprocessing.Normalizer(), MLPRegressor(**SMALL)), "Normalizer"),
        (make_pipeline(Clipped(), MLPRegressor(**SMALL)), "Clipped overrides StandardScaler.transform"),
        (Ridge(), "Ridge"),
        (PCA(), "does not end in an MLP"),
    ],
)
def test_anything_else_is_refused_by_name(model, cause):
    with pytest.raises(InputError, match=cause):
        Network.from_params(model.fit(X, abs(X[:, 0])))


def test_a_model_must_be_fitted():
    with pytest.raises(InputError, match="not been fitted"):
        Network.from_params(MLPClassifier())
