"""Data as users hold it, and data that must be refused."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxlin as jl
from tests.support import assert_close, data

X, Y = data("binary")
X = np.round(10 * abs(X))


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


FORMS = {
    "list": np.ndarray.tolist,
    "int": lambda a: a.astype(int),
    "uint8": lambda a: a.astype(np.uint8),
    "float32": lambda a: a.astype(np.float32),
    "float16": lambda a: a.astype(np.float16),
    "longdouble": lambda a: a.astype(np.longdouble),
    "big-endian": lambda a: a.astype(">f8"),
    "object": lambda a: a.astype(object),
    "jax": jnp.asarray,
    "bfloat16": lambda a: jnp.asarray(a, jnp.bfloat16),
    "column-major": np.asfortranarray,
    "strided": lambda a: a.repeat(2, axis=0)[::2],
    "read-only": read_only,
    "unmasked": np.ma.masked_invalid,
    "column": lambda a: a.reshape(len(a), -1),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_clean_result(form, either_loop):
    weights, offset = 1.0 + np.arange(200) % 3, np.arange(200) % 2.0
    for loss in jl.logistic01, jl.squared_error:
        clean = jl.fit(loss, X, Y, weights=weights, offset=offset)
        fit = jl.fit(loss, form(X), form(Y), weights=form(weights), offset=form(offset))
        assert_close(fit, clean, 1e-12)
        eta = fit.decision_function(form(X), offset=form(offset))
        assert_close(eta, clean.decision_function(X, offset=offset), 1e-12)


def test_booleans_and_a_memory_map(tmp_path):
    flags = X > 7
    np.save(tmp_path / "X.npy", flags)
    fit = jl.fit(jl.logistic01, np.load(tmp_path / "X.npy", mmap_mode="r"), Y > 0)
    assert_close(fit, jl.fit(jl.logistic01, 1.0 * flags, Y), 1e-13)
    assert fit.predict(flags).dtype == bool


@pytest.mark.parametrize("loss", [jl.logistic01, jl.logistic_pm1, jl.softmax])
@pytest.mark.parametrize(
    "labels", [(-1, 1), (1, 2), (-5, 0), (2.5, 7.5), ("no", "yes"), (False, True)]
)
def test_labels_in_any_coding(loss, labels):
    clean = jl.fit(loss, X, Y)
    fit = jl.fit(loss, X, [labels[int(k)] for k in Y])
    assert_close(fit, clean, 1e-13)
    assert fit.classes.tolist() == list(labels)
    assert fit.predict(X).tolist() == [labels[int(k)] for k in clean.predict(X)]


def test_classes_with_gaps_or_without_weight():
    data_X, y = data("classes")
    weights = 1.0 * (np.arange(200) >= 5)
    labels = np.where(weights, np.array([3, 10, 200])[y], 7)
    fit = jl.fit(jl.softmax, data_X, labels, weights=weights)
    assert fit.classes.tolist() == [3, 10, 200]
    assert_close(fit, jl.fit(jl.softmax, data_X[5:], y[5:]))


def test_input_is_not_changed_and_changing_it_changes_no_result(either_loop):
    arrays = {
        "X": X.copy(),
        "y": Y.copy(),
        "weights": np.ones(200),
        "offset": np.zeros(200),
        "init": np.zeros(4),
    }
    copies = {name: array.copy() for name, array in arrays.items()}
    fit = jl.fit(jl.logistic01, **arrays, standardize=True)
    before = fit.coef.copy(), fit.predict(X)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, copies[name])
        array[...] = 7
    np.testing.assert_array_equal(fit.coef, before[0])
    np.testing.assert_array_equal(fit.predict(X), before[1])


def spoilt(array, value, where=7):
    array = array.copy()
    array[where] = value
    return array


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": spoilt(X, np.nan, (7, 2))}, ValueError, "X has NaN at row 7, column 2"),
        ({"X": spoilt(X, -np.inf, (0, 0))}, ValueError, "X has infinity at row 0, column 0"),
        ({"X": spoilt(X.astype(object), None, (7, 2))}, ValueError, "NaN at row 7, column 2"),
        (
            {"X": np.ma.masked_equal(spoilt(X, -1, (7, 2)), -1)},
            ValueError,
            "masked.*row 7, column 2",
        ),
        ({"X": X + 0j}, TypeError, "complex"),
        ({"X": X.astype(str)}, TypeError, "text"),
        ({"X": X[:, 0]}, ValueError, r"reshape\(-1, 1\)"),
        ({"X": X[None]}, ValueError, "rows and columns"),
        ({"X": X[:0], "y": Y[:0]}, ValueError, "no rows"),
        ({"X": X[:, :0], "intercept": False}, ValueError, "no columns"),
        ({"X": [[1, 2], [3]]}, ValueError, "rectangular"),
        ({"y": scipy.sparse.csr_array(X)}, TypeError, "sparse"),
        ({"y": Y[1:]}, ValueError, "y has 199 rows but X has 200"),
        ({"y": None}, TypeError, "y is None"),
        ({"y": spoilt(Y, np.nan)}, ValueError, "y has NaN at row 7"),
        ({"y": spoilt(Y, np.inf), "model": jl.ridge()}, ValueError, "y has infinity at row 7"),
        ({"y": spoilt(Y, 2)}, ValueError, "3 distinct labels.*jl.softmax"),
        ({"y": ["a", "b", np.nan, "a"] * 50}, ValueError, "missing labels"),
        ({"y": ["a", "b"] * 100, "model": jl.ridge()}, TypeError, "text"),
        ({"y": 0 * Y}, ValueError, "only one class"),
        ({"y": data()[1]}, ValueError, "continuous"),
        ({"y": 0.2 + Y / 2}, ValueError, "continuous"),
        ({"y": data()[1], "model": jl.softmax}, ValueError, "continuous"),
        ({"y": np.arange(200), "model": jl.softmax}, ValueError, "identifiers"),
        ({"y": np.eye(200, 3), "model": jl.softmax}, ValueError, "argmax"),
        ({"y": spoilt(Y, -1), "model": jl.poisson}, ValueError, "negative value -1 at row 7"),
        ({"weights": spoilt(1 + Y, -1)}, ValueError, "negative, but row 7"),
        ({"weights": spoilt(1 + Y, np.nan)}, ValueError, "weights has NaN at row 7"),
        ({"weights": 0 * Y}, ValueError, "all zero"),
        ({"weights": Y}, ValueError, "only one class"),
        ({"weights": Y[1:]}, ValueError, "weights has 199 rows"),
        ({"offset": spoilt(Y, np.nan)}, ValueError, "offset has NaN at row 7"),
        ({"offset": X}, ValueError, "offset has shape"),
        ({"init": spoilt(np.ones(4), np.nan, 1)}, ValueError, "init has NaN"),
        ({"intercept": "no"}, TypeError, "True or False"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        jl.fit(**{"model": jl.logistic01, "X": X, "y": Y, **change})
