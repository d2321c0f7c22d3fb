"""An endless, fixed sequence of rows. A row's values and labels depend on the seed and its number, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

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
SCALE_ROWS = 4_000  # the first rows fix the features' scale and the thresholds, however many are asked for
_BLOCK = 500  # rows
_VIEWS = (0, 1)  # the axial and the coronal image
_IQR_PER_DEVIATION = 1.349  # of a normal distribution

Organs = tuple[np.ndarray, np.ndarray]  # images (count, 28, 28) and their organ classes


@dataclass(frozen=True)
class SimulatedRows:
    """Consecutive rows of the sequence, before any problem gives them labels."""

    numbers: np.ndarray  # each row's place in the sequence
    images: np.ndarray  # (2 inputs, rows, 28, 28)
    z: np.ndarray  # the teacher features: (rows, 4 inputs, 10)
    noise: np.ndarray  # standard normal: (rows, problems)


@dataclass(frozen=True)
class _Block:
    """`_BLOCK` rows that are drawn together. Each array has an entry a row."""

    images: np.ndarray
    organs: np.ndarray
    z: np.ndarray
    noise: np.ndarray


class Simulation:
    """Two pre-trained teachers and ten thresholds, on phantoms or on two sets of `scans` that share no image."""

    def __init__(self, scans: Sequence[Organs] = (), *, seed: int = 0) -> None:
        self._seed = seed
        self._teachers: list[Teacher] = []
        self._scans: list[Organs] = []  # those that no teacher learns from
        for view in _VIEWS:
            rng = self._rng(0, view)
            if scans:
                images, organs = scans[view]
                teacher_count = min(TEACHER_IMAGES, len(images) // 5)
                for_teacher, for_rows = np.split(rng.permutation(len(images)), [teacher_count])
                self._scans.append((images[for_rows], organs[for_rows]))
                images, organs = images[for_teacher], organs[for_teacher]
            else:
                images, organs = draw_phantoms(TEACHER_IMAGES, rng, coronal=view == 1)
            self._teachers.append(Teacher(images, organs, seed=seed + view))
        self._capacity = min((len(images) for images, _ in self._scans), default=np.inf)

        rows, organs = self._unscaled(0, int(min(SCALE_ROWS, self._capacity)))
        self.teacher_accuracy = [self._teachers[view].accuracy(rows.images[view], organs[view]) for view in _VIEWS]
        # The two inputs of numbers are standard already.
        self._centre = np.zeros((4, FEATURES))
        self._spread = np.ones((4, FEATURES))
        self._centre[:2] = rows.z[:, :2].mean(0)
        self._spread[:2] = rows.z[:, :2].std(0)
        self._scale(rows.z)

        self._noise: dict[int, float] = {}
        self._threshold: dict[int, float] = {}
        for number, problem in PROBLEMS.items():
            value = problem.value(rows.z)
            # From the quartiles, as the long tail of problem 8 would inflate a standard deviation.
            self._noise[number] = NOISE * np.ptp(np.percentile(value, [25, 75])) / _IQR_PER_DEVIATION
            self._threshold[number] = np.median(value + self._noise[number] * rows.noise[:, number - 1])

    def rows(self, count: int, first: int = 0) -> SimulatedRows:
        """`count` rows of the sequence, from row number `first` on.

        Raises:
            InputError: if the scans do not hold that many distinct images.
        """
        if first + count > self._capacity:
            raise InputError(
                f"The MedMNIST files hold distinct images for {self._capacity:,} rows, besides those that the "
                f"teacher learns from, but {first + count:,} are needed. Lower `data.rows`."
            )
        rows, _ = self._unscaled(first, first + count)
        self._scale(rows.z)
        return rows

    def labels(self, rows: SimulatedRows, problem: int) -> np.ndarray:
        """Each row's label in one problem: 1 where the noisy decision function is above its threshold."""
        return (self._margin(rows, problem) + rows.noise[:, problem - 1] > 0).astype(np.int64)

    def risk(self, rows: SimulatedRows, problem: int) -> np.ndarray:
        """The true probability of label 1, which no classifier can beat."""
        return ndtr(self._margin(rows, problem))

    def _margin(self, rows: SimulatedRows, problem: int) -> np.ndarray:
        """How far each row lies above the threshold, in standard deviations of the noise."""
        return (PROBLEMS[problem].value(rows.z) - self._threshold[problem]) / self._noise[problem]

    def _scale(self, z: np.ndarray) -> None:
        """Give every teacher feature the mean `MEAN` and a spread of 1, in place."""
        z -= self._centre
        z /= self._spread
        z += MEAN

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))

    def _unscaled(self, start: int, stop: int) -> tuple[SimulatedRows, np.ndarray]:
        """The rows from `start` up to `stop`, and the organs in their images: (2 views, rows).

        Whole blocks are drawn, each from its own stream, so that a row does not depend on what is asked for.
        """
        blocks = [self._block(number) for number in range(start // _BLOCK, ceil(stop / _BLOCK))]
        offset = start % _BLOCK
        wanted = slice(offset, offset + stop - start)
        images = np.concatenate([block.images for block in blocks])[wanted]
        organs = np.concatenate([block.organs for block in blocks])[wanted]
        z = np.concatenate([block.z for block in blocks])[wanted]
        noise = np.concatenate([block.noise for block in blocks])[wanted]
        return SimulatedRows(np.arange(start, stop), images.swapaxes(0, 1), z, noise), organs.T

    def _block(self, number: int) -> _Block:
        rng = self._rng(1, number)
        independent, correlated = rng.standard_normal((2, _BLOCK, FEATURES))
        correlated = correlated @ cholesky(toeplitz(CORRELATION ** np.arange(FEATURES)))
        noise = rng.standard_normal((_BLOCK, len(PROBLEMS)))
        views = [self._block_images(number, view, rng) for view in _VIEWS]
        images = np.stack([images for images, _ in views], 1)
        organs = np.stack([organs for _, organs in views], 1)
        image_features = [self._teachers[view].features(images[:, view]) for view in _VIEWS]
        return _Block(images, organs, np.stack([*image_features, independent, correlated], 1), noise)

    def _block_images(self, number: int, view: int, rng: np.random.Generator) -> Organs:
        if not self._scans:
            return draw_phantoms(_BLOCK, rng, coronal=view == 1)
        images, organs = self._scans[view]
        # Clipping only pads the last block: `rows` refuses to hand the padding out.
        places = np.arange(number * _BLOCK, (number + 1) * _BLOCK).clip(max=len(images) - 1)
        return images[places], organs[places]
