"""The training loop, on Lightning. Importing this module is slow, so only training does."""

import logging
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor

from fusionlens.errors import InputError, ShareDone
from fusionlens.models.devices import device_for, require_gpus
from fusionlens.models.feed import Batch, Feed
from fusionlens.models.network import FusionNetwork, cross_entropy
from fusionlens.stats.estimates import area_under_roc
from fusionlens.storage.atomic import atomic_write
from fusionlens.study import Study

log = logging.getLogger(__name__)
for _name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(_name).setLevel(logging.WARNING)

CHECKPOINT_SECONDS = 5.0  # at most one checkpoint in this time, so that short epochs are not spent on writing
PROGRESS_SECONDS = 3.0
CENTRING_ROWS = 256


class FusionModule(pl.LightningModule):
    """An epoch's row order and dropout depend on the seed and its number alone, so a resumed fit ends the same."""

    def __init__(
        self, network: FusionNetwork, feed: Feed, train: np.ndarray, validation: np.ndarray, study: Study, folder: Path
    ) -> None:
        super().__init__()
        self.network = network
        self.feed = feed
        self.train_rows = train
        self.validation_rows = validation
        self.settings = study.training
        self.seed = study.seed
        self.checkpoint = folder / "last.ckpt"
        self.history: list[dict[str, float]] = []
        self.best_weights: dict[str, Tensor] = {}
        self.losses: list[Tensor] = []
        self.saved_at = self.shown_at = time.monotonic()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), self.settings.learning_rate, weight_decay=self.settings.weight_decay, fused=True
        )

    def train_dataloader(self) -> "Epochs":
        return Epochs(self)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch if device.type == "cpu" else batch.to(device)

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(np.random.default_rng([self.seed, self.current_epoch, self.global_rank]).integers(2**62))

    def training_step(self, batch: Batch) -> Tensor:
        loss = cross_entropy(self.network(batch), batch.labels)
        self.losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self) -> None:
        # Every process must take the same decisions, so all follow the first one's figures and clock.
        checkpoint_due = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        row, checkpoint_due = self.trainer.strategy.broadcast((self._measure(), checkpoint_due))
        self.history.append(row)
        if not np.isfinite(row["validation_loss"]):
            raise InputError(f"Training diverged in epoch {len(self.history)}. Lower `training.learning_rate`.")
        if best_epoch(self.history, self.settings.monitor) == self.current_epoch:
            self.best_weights = {key: value.to("cpu", copy=True) for key, value in self.network.state_dict().items()}
        self.trainer.should_stop = self.finished
        if checkpoint_due or (self.finished and self.trainer.world_size > 1):
            self._save()
        if self.global_rank == 0:
            self._show(row)

    @property
    def finished(self) -> bool:
        epochs = len(self.history)
        epochs_since_best = epochs - 1 - best_epoch(self.history, self.settings.monitor) if epochs else 0
        return epochs >= self.settings.max_epochs or epochs_since_best >= self.settings.patience

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(history=self.history, best_weights=self.best_weights)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best_weights = checkpoint["history"], checkpoint["best_weights"]

    @torch.no_grad()
    def _measure(self) -> dict[str, float]:
        self.network.eval()
        stride = max(1, len(self.train_rows) // CENTRING_ROWS)
        self.network.centre(self._batches(self.train_rows[::stride]))
        logits = torch.cat([self.network(batch) for batch in self._batches(self.validation_rows)]).float().cpu()
        self.network.train()
        labels = self.feed.labels[self.validation_rows]
        train_loss = torch.stack(self.losses).mean().item()
        self.losses = []
        return {
            "epoch": self.current_epoch + 1,
            "train_loss": train_loss,
            "validation_loss": cross_entropy(logits, torch.from_numpy(labels)).item(),
            "validation_auroc": _auroc(logits.numpy(), labels),
        }

    def _batches(self, rows: np.ndarray) -> Iterator[Batch]:
        size = self.settings.batch_size * (1 if self.feed.stores else 64)
        return (batch.to(self.device) for batch in self.feed.batches(rows, size))

    def _save(self) -> None:
        if self.global_rank == 0:
            with atomic_write(self.checkpoint) as partial:
                self.trainer.save_checkpoint(partial, weights_only=False)
        else:
            self.trainer.save_checkpoint(self.checkpoint, weights_only=False)  # writes nothing, but must take part
        self.saved_at = time.monotonic()

    def _show(self, row: dict[str, float]) -> None:
        if time.monotonic() - self.shown_at >= PROGRESS_SECONDS:
            self.shown_at = time.monotonic()
            message = "Epoch %(epoch)d: validation loss %(validation_loss).3f, AUROC %(validation_auroc).3f"
            log.info(message, row, extra={"history": self.history})


class Epochs:
    """The training batches of one process. Their sizes differ by one row at most, so none is too small to normalise."""

    def __init__(self, module: FusionModule) -> None:
        self.module = module

    def __len__(self) -> int:
        return max(1, round(len(self.module.train_rows) / self.module.settings.batch_size))

    def __iter__(self) -> Iterator[Batch]:
        module = self.module
        order = np.random.default_rng([module.seed, len(module.history)]).permutation(module.train_rows)
        for rows in np.array_split(order, len(self)):
            yield module.feed.batch(np.sort(rows[module.global_rank :: module.trainer.world_size]))


class PlainCuda(CUDAAccelerator):
    """Without Lightning's advice on matrix precision. It reads an old switch, which raises once a newer one is set."""

    def setup_device(self, device: torch.device) -> None:
        torch.cuda.set_device(device)


def _auroc(logits: np.ndarray, labels: np.ndarray) -> float:
    """With several outcomes, the mean over them, each on the rows that have its label."""
    if labels.ndim == 1:
        return float(area_under_roc(logits, labels, np.arange(len(labels))).value)
    known = ~np.isnan(labels)
    areas = [_auroc(logits[rows][:, [place]], labels[rows, place].astype(int)) for place, rows in enumerate(known.T)]
    return float(np.mean(areas))


def best_epoch(history: list[dict[str, float]], monitor: str) -> int:
    """The place in `history` of the lowest validation loss, or the highest validation AUROC."""
    sign = 1 if monitor == "loss" else -1
    return int(np.argmin([sign * row[f"validation_{monitor}"] for row in history]))


def fit(
    network: FusionNetwork, feed: Feed, train: np.ndarray, validation: np.ndarray, study: Study, folder: Path
) -> pd.DataFrame:
    """Train `network` in place, leave it with its best weights, and return the history."""
    module = FusionModule(network, feed, train, validation, study, folder)
    if resumed := module.checkpoint.exists():
        module.on_load_checkpoint(torch.load(module.checkpoint, "cpu", weights_only=True))
        log.info("Resuming training after epoch %d", len(module.history))
    if not module.finished:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")  # advice on a Trainer that users never see
            trainer = _trainer(study, folder)
            trainer.fit(module, ckpt_path=module.checkpoint if resumed else None, weights_only=True)
        if trainer.node_rank > 0:
            raise ShareDone
        if trainer.world_size > 1:
            module.on_load_checkpoint(torch.load(module.checkpoint, "cpu", weights_only=True))
    network.load_state_dict(module.best_weights)
    history = pd.DataFrame(module.history)
    return history.assign(kept=history.index == best_epoch(module.history, study.training.monitor))


def _trainer(study: Study, folder: Path) -> pl.Trainer:
    settings = study.training
    on_gpu = device_for(settings.accelerator).type == "cuda"
    if on_gpu:
        require_gpus(settings.devices)
    # Spawned, because Lightning's default would start the whole pipeline again in each process.
    shared_batches = DDPStrategy(start_method="spawn", find_unused_parameters=True)
    return pl.Trainer(
        accelerator=PlainCuda() if on_gpu else "cpu",
        devices=settings.devices,
        num_nodes=settings.nodes,
        strategy=shared_batches if settings.devices * settings.nodes > 1 else "auto",
        precision=_mixed_precision() if on_gpu else "32-true",
        plugins=[LightningEnvironment()],  # inside a SLURM job, do not take its tasks for training processes
        max_epochs=settings.max_epochs,
        default_root_dir=folder,
        use_distributed_sampler=False,
        barebones=True,
    )


def _mixed_precision() -> Literal["bf16-mixed", "16-mixed"]:
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
