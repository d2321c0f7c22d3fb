"""What is usual for one input, in aggregates that may be shared, and how new rows differ from it."""

from fusionlens.inputs.norms.norm import Norm, Observed
from fusionlens.inputs.norms.shares import Marks, Shares

__all__ = ["Marks", "Norm", "Observed", "Shares"]
