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

from jaxpoly import InputError, Network, slice_through

pytestmark = pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
X = points(count=40).astype(np.float64) * [0.5, 0.1] + [1, 0.5]
SMALL = {"hidden_layer_sizes": (5, 4), "max_iter": 3, "random_state": 1}
STEPS = [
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
