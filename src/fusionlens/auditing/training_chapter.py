"""How training went."""

import pandas as pd

from fusionlens.report import Block, Chapter, Note, Picture


def training_chapter(history: pd.DataFrame) -> Chapter:
    """The loss by epoch. Empty for a model that was trained elsewhere."""
    from fusionlens.plotting import GREY, figure

    if history.empty:
        return Chapter("Training", [])
    kept_epoch = int(history.loc[history["kept"], "epoch"].iloc[0])
    with figure(size=(6.4, 2.8)) as (fig, ax):
        ax.plot(history["epoch"], history["train_loss"], ".-", label="training rows")
        ax.plot(history["epoch"], history["validation_loss"], ".--", label="held-out rows")
        ax.axvline(kept_epoch, color=GREY, ls=":", label="weights kept")
        ax.set(xlabel="Epoch", ylabel="Cross-entropy")
        ax.locator_params("x", integer=True)
        ax.legend()
    caption = "Loss by epoch; lower is better. A held-out loss that rises again means overfitting."
    blocks: list[Block] = [Picture.of(fig, caption)]
    if kept_epoch == len(history):
        blocks.append(Note("The last epoch was the best: a higher `training.max_epochs` may give a better model."))
    return Chapter("Training", blocks, summary={"training": {"epochs": len(history), "kept_epoch": kept_epoch}})
