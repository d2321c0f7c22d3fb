"""What a committee needs beside the answers: a verdict, a model card, and the evidence for each TRIPOD+AI item."""

from dataclasses import replace
from typing import TypeVar

from fusionlens.auditing.governance.model_card import model_card_chapter, settings_chapter
from fusionlens.auditing.governance.subject import Subject
from fusionlens.auditing.governance.tripod import tripod_chapter
from fusionlens.auditing.governance.verdict import verdict
from fusionlens.report import Report

AnyReport = TypeVar("AnyReport", bound=Report)


def for_committee(report: AnyReport, subject: Subject) -> AnyReport:
    """The report of a whole audit with its verdict and imprint, and the model card and checklist in its appendix."""
    judged = replace(report, verdict=verdict(report.chapters), imprint=subject.imprint)
    chapters = [*report.chapters, model_card_chapter(judged, subject), settings_chapter(subject)]
    return replace(judged, chapters=[*chapters, tripod_chapter(chapters, subject)])


__all__ = ["Subject", "for_committee"]
