import numpy as np
import pytest
from emg_gestures import gestures
from skl2onnx import to_onnx
from sklearn import linear_model, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import ndtc
from ndtc import metrics

RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(2, (300, 6)).astype(np.float32)
Y = (X - 2) @ RANDOM.normal(size=(6, 3)) + RANDOM.normal(size=(300, 3))
CLASS = Y.argmax(axis=1)


def exported(model, folder, example=X[:1], calib=X):
    (folder / "m.onnx").write_bytes(to_onnx(model, example).SerializeToString())
    return ndtc.export(folder / "m.onnx", calib)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [preprocessing.StandardScaler(), preprocessing.Normalizer("l2")],
        [SimpleImputer(), preprocessing.MinMaxScaler(), preprocessing.Normalizer("max")],
        [VarianceThreshold(1.3), preprocessing.Normalizer("l1")],
        [
            ColumnTransformer(
                [("high", preprocessing.Binarizer(threshold=2), [1, 4])], remainder="passthrough"
            )
        ],
    ],
)
def test_a_pipeline_to_a_ridge_predicts_as_it_does(steps, tmp_path):
    model = make_pipeline(*steps, linear_model.Ridge()).fit(X, Y)
    assert metrics.r2(model.predict(X), exported(model, tmp_path).run(X, "reference")) > 0.999


@pytest.mark.parametrize(
    ("model", "labels", "dtype"),
    [
        (LDA(), 2 * CLASS + 1, np.float32),
        (LDA(), 2 * CLASS + 1, np.float64),
        (LDA(), np.array(["close", "open", "rest"])[CLASS], np.float32),
        (linear_model.LogisticRegression(), CLASS % 2, np.float32),
        (linear_model.RidgeClassifier(), 2 * (CLASS % 2) - 1, np.float32),
        (OneVsRestClassifier(linear_model.LogisticRegression()), CLASS, np.float32),
        (GaussianNB(), CLASS, np.float32),
    ],
)
def test_a_classifier_needs_no_option_and_keeps_its_classes(model, labels, dtype, tmp_path):
    decoder = exported(model.fit(X, labels), tmp_path, X[:1].astype(dtype))
    assert decoder.provenance["classes"] == model.classes_.tolist()
    given = CLASS if labels.dtype.kind == "U" else labels
    task = decoder.profile({"counts": X, "labels": given}, "reference")["task"]
    assert task["accuracy"] == model.score(X, labels) > 0.6


def test_a_tree_is_refused_by_name(tmp_path):
    with pytest.raises(ndtc.NdtcError, match=r"'TreeEnsembleRegressor'.*not supported"):
        exported(DecisionTreeRegressor(max_depth=2).fit(X, Y[:, 0]), tmp_path)


def test_an_lda_on_real_emg_decides_as_firmware_as_it_does_in_scikit_learn(data, tmp_path):
    (first, known), (later, labels) = gestures(data, [1, 2, 3]), gestures(data, [4, 5, 6])
    model = make_pipeline(preprocessing.StandardScaler(), LDA()).fit(first, known)
    found = exported(model, tmp_path, first[:1], first).profile({"features": later, "labels": labels})
    assert found.bit_exact and found["fidelity"]["kept"]
    assert np.mean(found.outputs.argmax(axis=1) == model.predict(later)) >= 0.999
    assert found["task"]["accuracy"] == model.score(later, labels) > 0.9
