"""A registered version, as its tags and description tell it."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

TAG_PREFIX = "fusionlens."
# A version's `decision`. It is set last, so that a run which is killed before its report is out is made up for.
PROMOTED = "promoted"
REJECTED = "rejected"
ROLLED_BACK = "rolled back"
EARLIER_AUDIT = "earlier audit"
WITHHELD = "in the data folder only"  # a version's `files`, if MLflow must not hold them
_ID_LABEL = "Model id: "


@dataclass(frozen=True)
class Entry:
    """One registered version. Each field after `source` is a tag, and is empty if the version lacks it."""

    number: int
    source: str  # the address of its files
    audit: str = ""  # its folder among the study's audited models
    checksum: str = ""  # of its `model/`
    material: str = ""  # the digest of the data and settings that it was made from
    gates: str = ""  # the digest of the gates that judged it
    follows: str = ""  # the version that was champion when it was judged
    decision: str = ""
    reason: str = ""  # for the decision
    auroc: str = ""  # on its own test patients
    model_id: str = ""  # as in the `model` column of its scores
    files: str = ""

    @classmethod
    def of(cls, version: "ModelVersion") -> "Entry":
        tag_names = [field.name for field in fields(cls)][2:]
        tags = {name: version.tags.get(TAG_PREFIX + name, "") for name in tag_names}
        return cls(int(version.version), version.source or "", **tags)

    def description(self, present: str | None = None) -> str:
        """One line for MLflow's pages, followed by whatever people wrote in the `present` description."""
        sentences = [f"AUROC {self.auroc or 'not known'}.", f"{(self.decision or 'undecided').capitalize()}."]
        if self.reason:
            sentences.append(self.reason)
        if self.files:
            sentences.append(f"Its files are {self.files}, so it cannot be served.")
        line = " ".join([*sentences, _ID_LABEL + self.model_id]).replace("\n", " ")
        remarks = [remark for remark in (present or "").splitlines() if _ID_LABEL not in remark]
        return "\n".join([line, *remarks])
