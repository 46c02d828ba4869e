"""A Gaussian process that guesses which unmeasured configs are worth measuring."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from threadpoolctl import ThreadpoolController

from twinllm.autotune.space import Point, Space

Array = NDArray[np.float64]

_OPTIMISM = 3.0  # Standard deviations by which a guess is lowered, so the unknown gets tried.
_FIRST_CALIBRATION = 20  # Evaluations before the length scales are first learned.
_CALIBRATION_GROWTH = 1.4
_CALIBRATION_CALLS = 8
_CALIBRATION_VALUES = 400_000  # Points squared times features: the size of one gradient.
_MAX_FIT_POINTS = 200  # A fit costs the cube of this.
_MAX_CHOICE_FEATURES = 24


class Surrogate:
    """Models the rank of a config's time, so failures and outliers need no special care."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self._tables = [
            _choice_features(len(values), rng) if name in space.choices else _order_features(values)
            for name, values in space.parameters.items()
        ]
        width = sum(table.shape[1] for table in self._tables)
        length_scales = np.full(width, np.sqrt(len(self._tables) / 3))
        self._kernel = ConstantKernel() * Matern(length_scales, nu=1.5) + WhiteKernel(0.02)
        # A log-normal prior on amplitude, length scales and noise keeps early fits sane.
        self._prior_mean = self._kernel.theta
        self._prior_spread = np.array([1.0, *[0.5] * width, 1.0])
        self._calibration_points = int(np.sqrt(_CALIBRATION_VALUES / width))
        self._next_calibration = float(_FIRST_CALIBRATION)
        self._threads = ThreadpoolController()

    def most_promising(
        self, times: Mapping[Point, float], candidates: Sequence[Point], count: int
    ) -> list[Point]:
        """The `count` candidates with the lowest optimistic guess, given the measured `times`."""
        features, scores = self._features(list(times)), _normal_scores(list(times.values()))
        # At these sizes BLAS threads only cost time, and they would disturb CPU timings.
        with self._threads.limit(limits=1, user_api="blas"):
            if len(times) >= self._next_calibration:
                self._calibrate(features, scores)
            rows = _fastest_and_latest(scores, _MAX_FIT_POINTS)
            model = GaussianProcessRegressor(self._kernel, optimizer=None)
            model.fit(features[rows], scores[rows])
            mean, deviation = model.predict(self._features(candidates), return_std=True)
        order = np.argsort(mean - _OPTIMISM * deviation, kind="stable")
        return [candidates[index] for index in order[:count]]

    def _calibrate(self, features: Array, scores: Array) -> None:
        """Learns how much each feature matters."""
        rows = _fastest_and_latest(scores, self._calibration_points)
        model = GaussianProcessRegressor(self._kernel, optimizer=self._maximize_posterior)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._kernel = model.fit(features[rows], scores[rows]).kernel_
        self._next_calibration = len(scores) * _CALIBRATION_GROWTH

    def _maximize_posterior(
        self, loss: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array
    ) -> tuple[Array, float]:
        def loss_with_prior(theta: Array) -> tuple[float, Array]:
            value, gradient = loss(theta)
            offset = (theta - self._prior_mean) / self._prior_spread
            return value + float(offset @ offset) / 2, gradient + offset / self._prior_spread

        options = {"maxfun": _CALIBRATION_CALLS}
        found = minimize(
            loss_with_prior, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return found.x, found.fun

    def _features(self, points: Sequence[Point]) -> Array:
        columns = np.array(points).T
        return np.hstack([table[at] for table, at in zip(self._tables, columns, strict=True)])


def _normal_scores(times: Sequence[float]) -> Array:
    """The ranks of `times`, spread like a standard normal sample. Ties share a score."""
    ordered = np.sort(times)
    ranks = (ordered.searchsorted(times, "left") + ordered.searchsorted(times, "right")) / 2
    return np.asarray(ndtri(ranks / len(times)))


def _fastest_and_latest(scores: Array, count: int) -> NDArray[np.intp]:
    """At most `count` rows. The latest are kept so that the search learns from its misses."""
    priority = scores.copy()
    priority[-(count // 2) :] = -np.inf
    return np.argsort(priority, kind="stable")[:count]


def _choice_features(count: int, rng: np.random.Generator) -> Array:
    """A row for each value, all about one unit apart."""
    if count <= 2:
        return np.arange(count, dtype=np.float64)[:, None]
    if count <= _MAX_CHOICE_FEATURES:
        return np.eye(count) * math.sqrt(0.5)
    return rng.normal(0, (2 * _MAX_CHOICE_FEATURES) ** -0.5, (count, _MAX_CHOICE_FEATURES))


def _order_features(values: Sequence[Any]) -> Array:
    """A row for each value, from 0 for the first to 1 for the last."""
    position = np.linspace(0, 1, len(values))
    if len(values) <= 2 or not all(isinstance(v, int | np.integer) and v > 0 for v in values):
        return position[:, None]
    # Hardware feels sizes by their ratio, and often treats powers of two apart.
    logs = np.log(np.array(values, dtype=np.float64))
    columns = [(position + (logs - logs.min()) / (np.ptp(logs) or 1)) / 2]
    powers_of_two = np.array([value & (value - 1) == 0 for value in values])
    if not powers_of_two.all():
        columns.append(powers_of_two / 2)
    return np.column_stack(columns)
