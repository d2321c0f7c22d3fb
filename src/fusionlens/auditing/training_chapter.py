"""How training went, and what the default model chose."""

import pandas as pd

from fusionlens.models.default.choices import Choices
from fusionlens.report import Block, Chapter, Note, Picture, Table, Text
from fusionlens.report.wording import listed

_CURVES = {
    "train_loss": ("training rows", ".-"),
    "validation_loss": ("validation rows", ".--"),
    "cross_validated_loss": ("training rows, cross-validated", ".-."),
}


def training_chapter(history: pd.DataFrame, choices: Choices | None = None) -> Chapter:
    """The loss by epoch, and the default model's `choices`. Empty for a model that was trained elsewhere."""
    if history.empty:
        return Chapter("Training", [])
    kept_epoch = int(history.loc[history["kept"], "epoch"].iloc[0])
    epochs = int(history["epoch"].iloc[-1])
    summary = {"epochs": epochs, "kept_epoch": kept_epoch}
    if "cross_validated_loss" in history:
        blocks = _default_model_blocks(history, kept_epoch, choices)
        return Chapter(
            "Training", blocks, summary={"training": summary | {"interactions": kept_epoch > 0}}, appendix=True
        )
    caption = "Loss by epoch; lower is better. A validation loss that rises again means overfitting."
    blocks = [_loss_picture(history, kept_epoch, caption)]
    if kept_epoch == epochs:
        blocks.append(Note("The last epoch was the best: a higher `training.max_epochs` may give a better model."))
    return Chapter("Training", blocks, summary={"training": summary}, appendix=True)


def _default_model_blocks(history: pd.DataFrame, kept_epoch: int, choices: Choices | None) -> list[Block]:
    sentences = [
        "The study describes no network, so it got the default model, whose choices are made on the training patients "
        "alone. It starts from logistic regression, with the penalty of each input chosen from the data."
    ]
    if choices and choices.bent:
        sentences.append(f"The effect of {listed(choices.bent)} was allowed to bend.")
    if kept_epoch:
        losses = history.set_index("epoch")["cross_validated_loss"]
        sentences.append(
            "Small networks were then trained on top, to find interactions. They lowered the cross-validated loss "
            f"from {losses[0]:.3f} to {losses[kept_epoch]:.3f}, and were kept."
        )
    else:
        sentences.append(
            "Small networks were then trained on top, to find interactions. They did not lower the cross-validated "
            "loss by more than chance, and were left out, so the inputs' effects on the log-odds add up."
        )
    caption = "Loss by epoch of those networks; lower is better. Epoch 0 is the model without them."
    blocks: list[Block] = [Text(" ".join(sentences)), _loss_picture(history, kept_epoch, caption)]
    if choices:
        weights = {name: f"{count:.1f}" for name, count in choices.effective_weights.items()}
        table = pd.DataFrame({"Input": list(weights), "Effective weights": list(weights.values())})
        blocks.append(Table(table, "How many of each input's weights the penalty left free. Near 0, it is shut out."))
    return blocks


def _loss_picture(history: pd.DataFrame, kept_epoch: int, caption: str) -> Block:
    from fusionlens.plotting import GREY, figure

    with figure(size=(6.4, 2.8)) as (fig, ax):
        for column, (label, style) in _CURVES.items():
            if column in history:
                ax.plot(history["epoch"], history[column], style, label=label)
        ax.axvline(kept_epoch, color=GREY, ls=":", label="weights kept")
        ax.set(xlabel="Epoch", ylabel="Cross-entropy")
        ax.locator_params("x", integer=True)
        ax.legend()
    return Picture.of(fig, caption)
