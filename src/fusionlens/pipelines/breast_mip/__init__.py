"""Turn breast DCE-MRI exams into projections."""

from fusionlens.pipelines.breast_mip.pipeline import create_pipeline

__all__ = ["create_pipeline"]
