"""Is a perfusion scan worth it? The coronary virtual trial and its chapters."""

from fusionlens.workflows.coronary.chapters import trial_chapters
from fusionlens.workflows.coronary.trial import Trial, run_trial

__all__ = ["Trial", "run_trial", "trial_chapters"]
