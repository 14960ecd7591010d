"""A run's folder: its checkpoints and its log."""

import io
import json
import re
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map_only

from .. import ModelError, Settings, checkpoint
from ..checkpoint import Checkpoint

if TYPE_CHECKING:
    from torch.utils.tensorboard.writer import SummaryWriter

# Settings that may change when a run carries on, because they do not change what it has learnt so far.
FREE = {"model_name", "restore_iter", "save_iter", "valid_iter", "log_iter", "tensorboard", "distance"}
FREE |= {"device", "precision", "fast_path", "compile", "num_workers", "processes", "memory"}

type Atomic = Callable[[Path], AbstractContextManager[IO[bytes]]]  # opens a file that is written whole or not at all


class Run:
    def __init__(self, conf: dict[str, Any], defaults: Settings, atomic: Atomic) -> None:
        self.conf, self.defaults, self.atomic = conf, defaults, atomic
        self.folder = Path(conf["WORK_PATH"], "checkpoint", conf["model"]["model_name"])
        self.log = self.folder / "log.jsonl"
        self.best = self.folder / "best.pt"
        self.best_score = -1.0
        self.board: SummaryWriter | None = None

    def checkpoints(self) -> dict[int, Path]:
        paths = sorted(self.folder.glob("*.pt"), reverse=True)
        names = (re.fullmatch(r"([0-9]+)(\.resume)?\.pt", path.name) for path in paths)
        return dict(sorted({int(name[1]): self.folder / name[0] for name in names if name}.items()))

    def find(self, iteration: int | None = None) -> Path:
        """The checkpoint at `iteration`, or the newest."""
        paths = self.checkpoints()
        if not paths:
            raise ModelError(
                f"There is no checkpoint in {self.folder.resolve()}. Run train.py, or try --checkpoint pretrained."
            )
        if iteration is not None and iteration not in paths:
            raise ModelError(f"{self.folder} has no checkpoint at {iteration}. It has {', '.join(map(str, paths))}.")
        return paths[max(paths) if iteration is None else iteration]

    def newest(self) -> Checkpoint | None:
        """None for a run that has not begun."""
        if not self.checkpoints():
            if self.best.exists():
                raise ModelError(f"A new run would replace {self.best}. Move it, or set model.model_name=NAME.")
            return None
        try:
            state = checkpoint.load(self.find(), self.defaults)
        except ModelError as error:
            raise ModelError(f"{error} Move it away to carry on from an earlier one.") from None
        if "config" not in state:
            raise ModelError(f"{self.find()} is another tool's. Train from it with model.start_from.")
        return state

    def resume(self, newest: Checkpoint | None, data: str) -> Checkpoint | None:
        """The state to carry on from, if the run so far had these settings and this `data`."""
        now = self.conf["model"]
        if newest:
            then = self.defaults | newest["config"]["model"]
            free = FREE | {"start_from"}  # whose file may have moved
            if newest["stage"] != "reduce" and newest["iteration"] <= now["total_iter"]:
                free |= {"reduce_dim", "reduce_iter", "reduce_lr"}
            if newest["stage"] != "reduce" and (now["schedule"] == "steps" or not newest["iteration"]):
                free |= {"total_iter"}
            changes = [f"model.{k} was {then[k]}, and is {now[k]}" for k in now if k not in free and then[k] != now[k]]
            if newest["data"] != data:
                changes.append("the training sequences differ")
            if now["start_from"] not in (None, then["start_from"]):
                start = checkpoint.load(checkpoint.locate(now["start_from"]), self.defaults)
                if start["fingerprint"] != newest.get("started_from"):
                    changes.append(f"model.start_from was {then['start_from']}, and is {now['start_from']}")
            if changes:
                raise ModelError(
                    f"{self.folder} holds a run with other settings: {'; '.join(changes)}. "
                    "Set them back to carry on, or begin a new run with --set model.model_name=NAME."
                )
        done_already = newest and now["restore_iter"] == newest["config"]["model"]["restore_iter"]
        if not now["restore_iter"] or done_already:
            return newest
        return checkpoint.load(self.find(now["restore_iter"]), self.defaults)

    def write(self, state: Checkpoint, path: Path) -> None:
        header = {"format": checkpoint.FORMAT, "version": checkpoint.VERSION, "config": self.conf}
        header |= {"settings": self.conf["model"], "best": self.best_score}
        buffer = io.BytesIO()  # torch's own writer hides why a write failed
        torch.save(header | tree_map_only(torch.Tensor, torch.Tensor.cpu, state), buffer)  # so that a laptop opens it
        with self.atomic(path) as file:
            file.write(buffer.getbuffer())

    def save(self, state: Checkpoint, keep: bool, best: bool) -> None:
        """A checkpoint that is not to be kept lasts until the next one is whole."""
        self.write(state, self.folder / f"{state['iteration']:07d}{'' if keep else '.resume'}.pt")
        if best:
            self.write(state | {"optimizer": {}}, self.best)
        for at, old in self.checkpoints().items():
            if old.name.endswith(".resume.pt") and at < state["iteration"] and at != self.conf["model"]["restore_iter"]:
                old.unlink()

    def records(self) -> list[dict[str, Any]]:
        records = []
        for line in self.log.read_bytes().splitlines() if self.log.exists() else []:
            with suppress(ValueError):  # a line cut off by a kill
                records.append(json.loads(line))
        return records

    def rewind(self, iteration: int) -> None:
        """What came after `iteration` is about to be done again. Its checkpoints move aside, and its log goes."""
        later = [path for at, path in self.checkpoints().items() if at > iteration]
        if self.best.exists():
            best = checkpoint.load(self.best, self.defaults)
            if best["iteration"] > iteration:
                later.append(self.best)
            else:
                self.best_score = best["best"]
        if later:
            aside = Path(tempfile.mkdtemp(prefix=f"after-{iteration}-", dir=self.folder))
            for path in later:
                path.move_into(aside)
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
