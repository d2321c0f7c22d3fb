"""An endless, fixed sequence of rows. A row's values and labels depend on the seed and its number, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, toeplitz
from scipy.special import ndtr

from fusionlens.errors import InputError
from fusionlens.simulation.known_importance.phantoms import draw_phantoms
from fusionlens.simulation.known_importance.problems import PROBLEMS
from fusionlens.simulation.known_importance.teacher import FEATURES, Teacher

MEAN = 4.0  # of every teacher feature, whose spread is 1
CORRELATION = 0.5  # of neighbouring columns of the correlated input; k columns apart, its kth power
NOISE = 0.05  # of the label, relative to the spread of the decision function
TEACHER_IMAGES = 3_000
SCALE_ROWS = 4_000  # the first rows fix the features' scale and the cuts, however many are asked for
_BLOCK = 500

Organs = tuple[np.ndarray, np.ndarray]  # images (count, 28, 28) and their organ classes


@dataclass(frozen=True)
class SimulatedRows:
    numbers: np.ndarray  # each row's place in the sequence
    images: np.ndarray  # (2 inputs, rows, 28, 28)
    z: np.ndarray  # the teacher features: (rows, 4 inputs, 10)
    noise: np.ndarray  # standard normal: (rows, problems)


class Simulation:
    """Two pre-trained teachers and ten cuts, on phantoms or on two sets of `scans` that share no image."""

    def __init__(self, scans: Sequence[Organs] = (), *, seed: int = 0) -> None:
        self._seed = seed
        lessons, self._scans = [], []
        for view, (images, organs) in enumerate(scans):
            order = self._rng(0, view).permutation(len(images))
            taught, left = np.split(order, [min(TEACHER_IMAGES, len(order) // 5)])
            lessons.append((images[taught], organs[taught]))
            self._scans.append((images[left], organs[left]))
        if not scans:
            lessons = [draw_phantoms(TEACHER_IMAGES, self._rng(0, view), coronal=view == 1) for view in (0, 1)]
        self._teachers = [Teacher(*lesson, seed=seed + view) for view, lesson in enumerate(lessons)]
        self._capacity = min((len(images) for images, _ in self._scans), default=np.inf)

        rows, organs = self._unscaled(0, int(min(SCALE_ROWS, self._capacity)))
        self.teacher_accuracy = [self._teachers[view].accuracy(rows.images[view], organs[view]) for view in (0, 1)]
        self._centre, self._spread = np.zeros((4, FEATURES)), np.ones((4, FEATURES))
        self._centre[:2], self._spread[:2] = rows.z[:, :2].mean(0), rows.z[:, :2].std(0)
        self._scale(rows.z)
        self._noise, self._cut = {}, {}
        for number, problem in PROBLEMS.items():
            value = problem.value(rows.z)
            # From the quartiles, as the long tail of problem 8 would inflate a standard deviation.
            self._noise[number] = NOISE * np.ptp(np.percentile(value, [25, 75])) / 1.349
            self._cut[number] = np.median(value + self._noise[number] * rows.noise[:, number - 1])

    def rows(self, count: int, first: int = 0) -> SimulatedRows:
        """Rows `first` to `first + count - 1`."""
        if first + count > self._capacity:
            raise InputError(
                f"The MedMNIST files hold distinct images for {self._capacity:,} rows, besides those that the "
                f"teacher learns from, but {first + count:,} are needed. Lower `data.rows`."
            )
        rows, _ = self._unscaled(first, first + count)
        self._scale(rows.z)
        return rows

    def labels(self, rows: SimulatedRows, problem: int) -> np.ndarray:
        return (self._margin(rows, problem) + rows.noise[:, problem - 1] > 0).astype(np.int64)

    def risk(self, rows: SimulatedRows, problem: int) -> np.ndarray:
        """The true probability of label 1, which no classifier can beat."""
        return ndtr(self._margin(rows, problem))

    def _margin(self, rows: SimulatedRows, problem: int) -> np.ndarray:
        return (PROBLEMS[problem].value(rows.z) - self._cut[problem]) / self._noise[problem]

    def _scale(self, z: np.ndarray) -> None:
        z -= self._centre
        z /= self._spread
        z += MEAN

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))

    def _unscaled(self, start: int, stop: int) -> tuple[SimulatedRows, np.ndarray]:
        """Whole blocks are drawn, each from its own stream, so that a row does not depend on what is asked for."""
        blocks = [self._block(number) for number in range(start // _BLOCK, -(-stop // _BLOCK))]
        wanted = slice(start % _BLOCK, start % _BLOCK + stop - start)
        images, organs, z, noise = (np.concatenate(part)[wanted] for part in zip(*blocks, strict=True))
        return SimulatedRows(np.arange(start, stop), images.swapaxes(0, 1), z, noise), organs.T

    def _block(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rng = self._rng(1, number)
        independent, correlated = rng.standard_normal((2, _BLOCK, FEATURES))
        correlated = correlated @ cholesky(toeplitz(CORRELATION ** np.arange(FEATURES)))
        noise = rng.standard_normal((_BLOCK, len(PROBLEMS)))
        if self._scans:
            # Clipping only pads the last block: `rows` refuses to hand the padding out.
            places = np.arange(number * _BLOCK, (number + 1) * _BLOCK)
            views = [[part.take(places, axis=0, mode="clip") for part in scan] for scan in self._scans]
        else:
            views = [list(draw_phantoms(_BLOCK, rng, coronal=view == 1)) for view in (0, 1)]
        images, organs = (np.stack(part, 1) for part in zip(*views, strict=True))
        encoded = [teacher.features(images[:, view]) for view, teacher in enumerate(self._teachers)]
        return images, organs, np.stack([*encoded, independent, correlated], 1), noise
