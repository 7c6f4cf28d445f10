"""Logistic regression on hard or soft targets, for the n-gram model and for a head over a frozen encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.model_selection import KFold

from feedlabel.errors import InputError
from feedlabel.model.ngrams import Ngrams, present, weighted
from feedlabel.model.text import Document

Floats = NDArray[np.floating[Any]]

MOST_NGRAM_LABELS = 50  # each label takes a megabyte, and twenty times that to fit
_NGRAM_PENALTY = 1 / 30
_PROBE_PENALTIES = (3000, 1000, 300, 100, 30, 10, 3, 1)
_INNER_FOLDS = 5


def fit_ngrams(documents: Sequence[Document], targets: Floats) -> Ngrams:
    """`targets` is (documents, labels): a probability for each label."""
    if targets.shape[1] > MOST_NGRAM_LABELS:
        raise InputError(f"An n-gram model takes at most {MOST_NGRAM_LABELS} labels, not {targets.shape[1]}.")
    counts = present(documents)
    frequency = counts.sum(0)
    rarity = (np.log((1 + len(documents)) / (1 + frequency)) + 1).astype(np.float32)
    used = np.flatnonzero(frequency)
    weights = np.zeros((len(rarity), targets.shape[1]), np.float32)
    weights[used], bias = _regress(weighted(counts, rarity)[:, used], targets, _NGRAM_PENALTY)
    return Ngrams(rarity, weights, bias)


def fit_probe(vectors: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Weights, (width, labels), and a bias. The penalty is chosen on inner folds of these same rows."""
    centre, spread = vectors.mean(0), vectors.std(0) + 1e-6
    rows = (vectors - centre) / spread
    folds = list(KFold(min(_INNER_FOLDS, len(rows)), shuffle=True, random_state=0).split(rows))

    def inner_loss(penalty: float) -> float:
        fitted = ((held, *_regress(rows[kept], targets[kept], penalty)) for kept, held in folds)
        return -sum(
            float((targets[held] * log_softmax(rows[held] @ w + b, 1)).sum()) for held, w, b in fitted
        )

    weights, bias = _regress(rows, targets, min(_PROBE_PENALTIES, key=inner_loss))
    return weights / spread[:, None], bias - (centre / spread) @ weights


def _regress(rows: Any, targets: Floats, penalty: float) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """scikit-learn's own takes no soft targets, and drops a label that a fold happens to lack."""
    shape = (rows.shape[1] + 1, targets.shape[1])

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        weights, bias = flat.reshape(shape)[:-1].astype(np.float32), flat[-shape[1] :]
        logs = log_softmax(rows @ weights + bias, 1)
        errors = (np.exp(logs) * targets.sum(1, keepdims=True) - targets).astype(np.float32)
        loss = -(targets * logs).sum() + penalty / 2 * np.square(weights, dtype=np.float64).sum()
        return loss, np.vstack([rows.T @ errors + penalty * weights, errors.sum(0)], dtype=np.float64).ravel()

    options = {"maxiter": 200, "ftol": 1e-6}
    found = minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    solution = found.x.reshape(shape).astype(np.float32)
    return solution[:-1], solution[-1]
