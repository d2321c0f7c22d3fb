"""Find the same picture among many, also where it was saved again in another format, size, depth or contrast.

A short fingerprint of each picture names a few candidates. Their fine detail then decides: the grain of two pictures
agrees only if they have one origin, however alike their outlines are. Where many pictures share their detail, as ECGs
share a grid, two must also be far more like each other than like the rest (the ratio test of Lowe 2004).
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet

ALIKE = 0.98  # the cosine between two fingerprints from which their pictures may be the same
DETAIL_SIDE = 96  # pixels, of the pictures whose detail is compared

_THUMBNAIL = 32  # pixels
_FREQUENCIES = 12  # each way, of a thumbnail's cosine transform
_SORTINGS = 24
_NEIGHBOURS = 4  # in each sorting
_CANDIDATES = 2  # for each picture
_ROWS_AT_ONCE = 65_536
_PICTURES_KEPT = 4096

_TILE = 6  # pixels
_FEWEST_TILES = 48
_FAINTEST_DETAIL = 0.0005  # a standard deviation, as a share of the picture's own
_ROUNDING = 1 / 255  # of the brightest value; fainter detail may come of rounding alone
_BACKGROUND = 0.03  # of the brightest value
# Compression blurs detail and keeps the outline. Another contrast bends the outline and keeps the detail.
_SAME_OUTLINE = 0.995  # a cosine; neighbouring CT slices reach 0.994
_LIKE_DETAIL = 0.55  # the median correlation of tiles
_SAME_DETAIL = 0.99
# The squared difference of two tiles, over the greater variance, is 1 where one is blurred flat and 2 for two noises.
_OTHER_GRAIN = 1.1
_MOST_WITH_OTHER_GRAIN = 0.15  # of the tiles

_MOST_VERSIONS = 12  # of one picture; more that are alike have a template in common
_RIVALS = 48  # of those, with which a pair is compared
_LIKE_OUTLINE = 0.9  # the least cosine of a rival
_CROWD = 2048  # pictures, among which they are looked for
_NEARER = 0.33  # a copy's distance, as a share of theirs


def originals(pixels: np.ndarray, in_detail: Callable[[int], np.ndarray]) -> np.ndarray:
    """For each of `pixels`, the position of the first picture that is the same. A blank picture is like no other.

    Args:
        pixels: (pictures, channels, rows, columns).
        in_detail: gives the picture at a position as `same_picture` takes it. It is called for candidates only.

    >>> pictures = np.random.default_rng(0).random((3, 1, DETAIL_SIDE, DETAIL_SIDE))[[0, 1, 2, 1]]
    >>> originals(pictures, lambda position: pictures[position, 0]).tolist()
    [0, 1, 2, 1]
    """
    in_detail = lru_cache(_PICTURES_KEPT)(in_detail)
    groups = DisjointSet(range(len(pixels)))
    prints = fingerprints(pixels)
    first_by_print: dict[bytes, int] = {}
    for position in np.flatnonzero(prints.any(axis=1)).tolist():  # else many exact copies would crowd out the others
        first = first_by_print.setdefault(prints[position].tobytes(), position)
        if np.array_equal(pixels[first], pixels[position]):
            groups.merge(first, position)
    distinct = np.array(list(first_by_print.values()), int)
    pairs = distinct[alike_pairs(prints[distinct])]
    crowd = _Crowd(prints, distinct, in_detail)
    for first, second in pairs.tolist():
        is_new = not groups.connected(first, second)
        if is_new and same_picture(in_detail(first), in_detail(second)) and crowd.sets_apart(first, second):
            groups.merge(first, second)
    firsts = np.arange(len(pixels))
    for members in groups.subsets():
        firsts[list(members)] = min(members)
    return firsts


def fingerprints(pixels: np.ndarray) -> np.ndarray:
    """A vector for each decoded picture, which hardly changes when the picture is saved again.

    Args:
        pixels: (pictures, channels, rows, columns), such as a cohort's `pixels`.

    Returns:
        (pictures, 143), float32. Each has length 1, or is zero for a blank picture. The product of two is their cosine.

    >>> picture = np.random.default_rng(0).integers(256, size=(1, 40, 40))
    >>> first, dimmed = fingerprints(np.stack([picture, picture // 2]))
    >>> bool(first @ dimmed > 0.99)
    True
    """
    # Coarse shapes, which all pictures of one organ share, would outweigh the rest.
    weights = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES)))
    weights[0] /= 8  # and so would black margins, which run along one axis
    weights[:, 0] /= 8
    prints = np.zeros((len(pixels), _FREQUENCIES**2 - 1), np.float32)
    for row, picture in enumerate(pixels):
        grey = picture.mean(axis=0, dtype=np.float32)
        if not _is_blank(grey):
            thumbnail = np.asarray(Image.fromarray(grey).resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX))
            spectrum = (fft.dctn(thumbnail, norm="ortho")[:_FREQUENCIES, :_FREQUENCIES] * weights).ravel()[1:]
            prints[row] = spectrum / (np.linalg.norm(spectrum) or 1)
    return prints


def alike_pairs(prints: np.ndarray, least: float = ALIKE) -> np.ndarray:
    """Each picture with the two that are most like it, where the cosine of their `fingerprints` is at least `least`.

    Random planes give each fingerprint a code, and sorting the codes brings like pictures together (Charikar 2002).
    The time is that of sorting, and the result is the same in every run.

    Returns:
        (pairs, 2): positions in `prints`, the lower first.

    >>> alike_pairs(np.eye(4)[[0, 1, 2, 1]]).tolist()
    [[1, 3]]
    """
    count = len(prints)
    partners = np.full((count, _CANDIDATES), -1)
    cosines = np.full((count, _CANDIDATES), least, np.float32)
    rng = np.random.default_rng(0)
    centre = prints.mean(axis=0) if count else 0
    for _ in range(_SORTINGS if count > 1 else 0):
        planes = rng.standard_normal((prints.shape[1], 64), np.float32)
        codes = np.packbits(prints @ planes > centre @ planes, axis=1).view(">u8").ravel()
        order = np.argsort(codes, kind="stable")
        for start in range(0, count, _ROWS_AT_ONCE):
            run = order[start : start + _ROWS_AT_ONCE + _NEIGHBOURS]
            in_order = prints[run]
            for step in range(1, _NEIGHBOURS + 1):
                cosine = np.einsum("ij,ij->i", in_order[:-step], in_order[step:])
                _keep_closest(partners, cosines, run[:-step], run[step:], cosine)
                _keep_closest(partners, cosines, run[step:], run[:-step], cosine)
    pictures, places = np.nonzero(partners >= 0)
    return np.unique(np.sort(np.column_stack([pictures, partners[pictures, places]]), axis=1), axis=0)


def same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two grey pictures have one origin. Each is `DETAIL_SIDE` pixels each way, from 0 to 1.

    >>> rng = np.random.default_rng(0)
    >>> drawing = np.indices((DETAIL_SIDE, DETAIL_SIDE)).prod(axis=0) / DETAIL_SIDE**2
    >>> one, other = drawing + rng.normal(0, 0.01, (2, DETAIL_SIDE, DETAIL_SIDE))
    >>> same_picture(one, one.round(2)), same_picture(one, other)
    (True, False)
    """
    if _is_drawing(first):
        return bool(np.abs(first - second).max() <= _ROUNDING)
    details = np.array([_detail(first), _detail(second)])
    variances = details.var(axis=2)
    has_detail = variances.max(axis=0) > _FAINTEST_DETAIL**2
    details, variances = details[:, has_detail], variances[:, has_detail]
    has_other_grain = np.var(details[0] - details[1], axis=1) > _OTHER_GRAIN * variances.max(axis=0)
    if has_other_grain.mean() > _MOST_WITH_OTHER_GRAIN:
        return False
    covariances = np.mean(details[0] * details[1], axis=1)
    correlation = np.median(covariances / np.sqrt(variances.prod(axis=0) + 1e-24))
    outline = np.dot(*fingerprints(np.array([[first], [second]])))
    return bool(correlation >= (_LIKE_DETAIL if outline >= _SAME_OUTLINE else _SAME_DETAIL))


def _is_blank(grey: np.ndarray) -> bool:
    """Whether a picture has one shade, apart from black margins on two opposite sides."""
    is_lit = grey > 0
    rows, columns = is_lit.any(axis=1), is_lit.any(axis=0)
    inside = grey[rows] if columns.all() else grey[:, columns]
    return not inside.size or bool(np.ptp(inside) <= 1e-4 * inside.max())


def _is_drawing(picture: np.ndarray) -> bool:
    """Whether a picture has too little grain to go by."""
    has_grain = _detail(picture).std(axis=1) * picture.std() > _ROUNDING * picture.max()
    is_lit = _tiles(picture).mean(axis=1) > _BACKGROUND * picture.max()
    return bool(has_grain.sum() < max(_FEWEST_TILES, is_lit.sum() / 3))


class _Crowd:
    """A sample of the pictures, which shows whether many have a template in common."""

    def __init__(self, prints: np.ndarray, members: np.ndarray, in_detail: Callable[[int], np.ndarray]) -> None:
        self._prints, self._in_detail = prints, in_detail
        self._sample = np.random.default_rng(0).permutation(members)[:_CROWD]
        self._sample_prints = prints[self._sample]
        self._detail = lru_cache(_CROWD)(lambda position: _detail(in_detail(position)).astype(np.float32))

    def sets_apart(self, first: int, second: int) -> bool:
        """Whether two pictures are far nearer to each other than to the others like them, if those are many.

        A distance is that of the tile which differs most. The nearest others are passed over: they may be copies too.
        """
        cosines = self._sample_prints @ self._prints[first]
        nearest = np.argsort(-cosines)[:_RIVALS]
        rivals = self._sample[nearest[cosines[nearest] >= _LIKE_OUTLINE]].tolist()
        if len(rivals) <= _MOST_VERSIONS:
            return True
        if _is_drawing(self._in_detail(first)):  # of many drawings, some come close by chance
            return False
        details = np.array([self._detail(position) for position in (second, *rivals)])
        own, *others = np.linalg.norm(details - self._detail(first), axis=2).max(axis=1)
        return bool(own < _NEARER * sorted(others)[_MOST_VERSIONS // 2 + 1])


def _keep_closest(
    partners: np.ndarray, cosines: np.ndarray, pictures: np.ndarray, others: np.ndarray, cosine: np.ndarray
) -> None:
    """Let each of `others` replace the least like of its picture's `partners`, if it is new and more alike."""
    close = np.flatnonzero(cosine > cosines[pictures].min(axis=1))
    close = close[(partners[pictures[close]] != others[close, None]).all(axis=1)]
    places = cosines[pictures[close]].argmin(axis=1)
    partners[pictures[close], places] = others[close]
    cosines[pictures[close], places] = cosine[close]


def _detail(picture: np.ndarray) -> np.ndarray:
    """What is left of a picture without its shapes and its contrast: (tiles, pixels), each of mean 0."""
    tiles = _tiles((picture - ndimage.gaussian_filter(picture, 1.5)) / (picture.std() or 1))
    return tiles - tiles.mean(axis=1, keepdims=True)


def _tiles(picture: np.ndarray) -> np.ndarray:
    across = DETAIL_SIDE // _TILE
    return picture.reshape(across, _TILE, across, _TILE).swapaxes(1, 2).reshape(across**2, -1)
