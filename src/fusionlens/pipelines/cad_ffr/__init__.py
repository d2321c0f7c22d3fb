"""Is a perfusion scan worth it? The coronary virtual trial, with the audit of its network."""

from fusionlens.pipelines.cad_ffr.pipeline import create_pipeline
from fusionlens.workflows.coronary.trial import TrialSettings as Settings

__all__ = ["Settings", "create_pipeline"]
