"""A study's `model_card`: what only people can say about a model."""

from fusionlens.section import Section


class ModelCard(Section):
    """The report's model card shows each statement, or that it is still to be written."""

    name: str = ""  # as people know the model, with its version
    encoder: str = ""  # of a model that was made elsewhere
    intended_use: str = ""
    not_for: str = ""
    ethics: str = ""
    owner: str = ""
