"""The damped Gauss-Newton matrix A = H + damping I, factorised once."""

from collections.abc import Callable, Iterable

import torch

from fusionlens.errors import InputError
from fusionlens.head.dense import product

# Rounding moves a solution by about trace(H) / damping times the machine epsilon, at worst. Up to this ratio single
# precision, which is twice as fast, keeps four digits in practice.
SINGLE_PRECISION_RATIO = 3e4
_BAND_ROWS = 192  # of the matrix, filled by one product


class Curvature:
    """Solves with A = H + damping I.

    Args:
        factors: yields blocks of rows F, with H the sum of their F'F. It is called again if double precision is needed.
        damping: added to the diagonal.
    """

    def __init__(self, factors: Callable[[], Iterable[torch.Tensor]], damping: float) -> None:
        matrix = _gram_matrix(factors(), trace_limit=SINGLE_PRECISION_RATIO * damping)
        if matrix is None:
            matrix = _gram_matrix(block.double() for block in factors())
        assert matrix is not None
        matrix.diagonal().add_(damping)
        # LAPACK reads columns, so the transposed view is factorised in place, with no second copy.
        self.lower = matrix.mT
        failed = torch.empty((), dtype=torch.int32, device=matrix.device)
        torch.linalg.cholesky_ex(self.lower, out=(self.lower, failed))
        if failed:
            raise InputError(
                f"The curvature cannot be inverted with damping={damping:g}. Scale the features, or raise the damping."
            )

    def whiten(self, gradients: torch.Tensor) -> torch.Tensor:
        """For each row g, a row whose squared length is g' A^-1 g."""
        return torch.linalg.solve_triangular(self.lower, gradients.to(self.lower.dtype).mT, upper=False).mT

    def solve(self, gradients: torch.Tensor) -> torch.Tensor:
        """A^-1 g for each row g."""
        return torch.linalg.solve_triangular(self.lower.mT, self.whiten(gradients).mT, upper=True).mT


def _gram_matrix(blocks: Iterable[torch.Tensor], trace_limit: float = float("inf")) -> torch.Tensor | None:
    """The upper triangle of the sum of F'F, at half the cost of the whole. None if single precision will not do."""
    matrix = None
    trace = 0.0
    for block in blocks:
        trace += float(torch.linalg.vector_norm(block)) ** 2
        if block.dtype != torch.float64 and trace > trace_limit:
            return None
        if matrix is None:
            matrix = block.new_zeros(block.shape[1], block.shape[1])
        columns = block.mT.contiguous()
        for start in range(0, len(matrix), _BAND_ROWS):
            band = slice(start, start + _BAND_ROWS)
            matrix[band, start:] += product(columns[start:], columns[band]).mT
    return matrix
