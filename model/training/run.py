"""A run's folder: its checkpoints and its log."""

import io
import json
import re
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any

import torch

from .. import ModelError, checkpoint
from ..checkpoint import Checkpoint

# Settings that may change when a run carries on, because they do not change what it has learnt so far.
FREE = {"model_name", "restore_iter", "save_iter", "log_iter", "tensorboard", "precision", "num_workers", "processes"}
FREE |= {"memory", "distance"}


class Run:
    def __init__(self, conf: dict[str, Any], atomic: Callable[[Path], AbstractContextManager[IO[bytes]]]) -> None:
        self.folder = Path(conf["WORK_PATH"], "checkpoint", conf["model"]["model_name"])
        self.conf, self.atomic = conf, atomic
        self.log, self.best = self.folder / "log.jsonl", self.folder / "best.pt"
        self.board: Any = None

    def checkpoints(self) -> dict[int, Path]:
        paths = sorted(self.folder.glob("*.pt"), reverse=True)
        found = (re.fullmatch(r"([0-9]+)(\.resume)?\.pt", path.name) for path in paths)
        return dict(sorted({int(name[1]): self.folder / name[0] for name in found if name}.items()))

    def find(self, iteration: int | None = None) -> Path:
        """The checkpoint at `iteration`, or the newest."""
        found = self.checkpoints()
        if not found:
            raise ModelError(
                f"There is no checkpoint in {self.folder.resolve()}. Run train.py, or try --checkpoint pretrained."
            )
        if iteration is not None and iteration not in found:
            raise ModelError(f"{self.folder} has no checkpoint at {iteration}. It has {', '.join(map(str, found))}.")
        return found[max(found) if iteration is None else iteration]

    def resume(self, data: str) -> Checkpoint | None:
        """The state to carry on from, if the run so far had these settings and this `data`."""
        now = self.conf["model"]
        if not self.checkpoints() and not now["restore_iter"]:
            return None
        try:
            newest = checkpoint.load(self.find())
        except ModelError as error:
            advice = " Remove it to carry on from an earlier one." * bool(self.checkpoints())
            raise ModelError(f"{error}{advice}") from None
        if "config" not in newest:
            raise ModelError(f"{self.find()} is another tool's. Train from it with model.start_from.")
        then, free = newest["config"]["model"], set(FREE)
        if newest["stage"] != "reduce":
            free |= {"reduce_dim", "reduce_iter", "reduce_lr"} if newest["iteration"] <= now["total_iter"] else set()
            free |= {"total_iter"} if now["schedule"] == "steps" or not newest["iteration"] else set()
        changes = [f"model.{k} was {then[k]}, and is {now[k]}" for k in then if k not in free and then[k] != now[k]]
        changes += ["the training sequences differ"] * (newest["data"] != data)
        if changes:
            raise ModelError(
                f"{self.folder} holds a run with other settings: {'; '.join(changes)}. "
                "Set them back to carry on, or begin a new run with --set model.model_name=NAME."
            )
        if now["restore_iter"] in (0, then["restore_iter"]):  # or the newest is already work done since going back
            return newest
        return checkpoint.load(self.find(now["restore_iter"]))

    def write(self, state: Checkpoint, path: Path) -> None:
        buffer = io.BytesIO()  # torch's own writer hides why a write failed
        torch.save({"format": checkpoint.FORMAT, "version": checkpoint.VERSION, "config": self.conf} | state, buffer)
        with self.atomic(path) as file:
            file.write(buffer.getbuffer())

    def save(self, state: Checkpoint, keep: bool) -> Path:
        """A checkpoint that is not to be kept lasts until the next one is whole."""
        path = self.folder / f"{state['iteration']:07d}{'' if keep else '.resume'}.pt"
        self.write(state, path)
        for at, old in self.checkpoints().items():
            if old.name.endswith(".resume.pt") and at < state["iteration"] and at != self.conf["model"]["restore_iter"]:
                old.unlink()
        return path

    def records(self) -> list[dict[str, Any]]:
        found = []
        for line in self.log.read_bytes().splitlines() if self.log.exists() else []:
            with suppress(ValueError):  # a line cut off by a kill
                found.append(json.loads(line))
        return found

    def rewind(self, iteration: int) -> None:
        """What came after `iteration` is about to be done again. Its checkpoints move aside, and its log goes."""
        if later := [path for at, path in self.checkpoints().items() if at > iteration]:
            later += [self.best] if self.best.exists() and checkpoint.load(self.best)["iteration"] > iteration else []
            aside = Path(tempfile.mkdtemp(prefix=f"after-{iteration}-", dir=self.folder))
            for path in later:
                path.rename(aside / path.name)
        for draft in self.folder.glob("[0-9]*.pt.partial"):
            draft.unlink()
        kept = [json.dumps(record) + "\n" for record in self.records() if record["iteration"] <= iteration]
        with self.atomic(self.log) as file:
            file.write("".join(kept).encode())
        if self.conf["model"]["tensorboard"]:
            try:
                from torch.utils.tensorboard.writer import SummaryWriter
            except ImportError:
                raise ModelError("model.tensorboard needs TensorBoard. Run: pip install tensorboard") from None
            self.board = SummaryWriter(str(self.folder), purge_step=iteration + 1)

    def record(self, iteration: int, stage: str, figures: dict[str, float]) -> None:
        try:
            with open(self.log, "a", encoding="utf-8") as file:
                file.write(json.dumps({"iteration": iteration, "stage": stage} | figures) + "\n")
        except OSError as error:
            raise ModelError(f"Could not write {self.log}: {error.strerror}. Mend that and run again.") from error
        if self.board:
            for name, value in figures.items():
                self.board.add_scalar(f"{stage}/{name}", value, iteration)
            self.board.flush()
