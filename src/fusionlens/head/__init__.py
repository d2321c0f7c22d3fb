"""The small network behind the fusion layer, and its evaluation."""

from fusionlens.head.fusion_head import FusionHead
from fusionlens.head.layout import Layout
from fusionlens.head.moments import Moments
from fusionlens.head.rows import CheckedSample, Sample
from fusionlens.head.splitting.split import SplitModel, split_model

__all__ = ["CheckedSample", "FusionHead", "Layout", "Moments", "Sample", "SplitModel", "split_model"]
