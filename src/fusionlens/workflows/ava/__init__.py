"""The AVA study: six networks, explained by the past patients who influenced them most."""

from fusionlens.workflows.ava.candidates import Candidates, train_candidates
from fusionlens.workflows.ava.chapters import ava_report
from fusionlens.workflows.ava.comparison import ExplanationComparison, compare_explanations
from fusionlens.workflows.ava.growth import Growth, follow_growth
from fusionlens.workflows.ava.story import example_stories, patient_story
from fusionlens.workflows.ava.story_page import Story, stories_page

__all__ = [
    "Candidates",
    "ExplanationComparison",
    "Growth",
    "Story",
    "ava_report",
    "compare_explanations",
    "example_stories",
    "follow_growth",
    "patient_story",
    "stories_page",
    "train_candidates",
]
