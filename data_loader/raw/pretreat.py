"""Raw silhouettes → a store."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ..files import DataError, atomic, locked
from ..store import HELP, Index, Name, Sequence, is_store
from . import sheet
from .align import Recipe
from .decode import Decoded, decode, preview
from .frames import Frames
from .images import PHOTOGRAPH, UNREADABLE
from .layouts import named_clips
from .sources import Clip
from .workers import ordered_map
from .writer import Writer, existing

SHEET = "contact-sheet.png"


def refuse_photographs(root: Path | str, kept: int, skipped: Counter[str]) -> None:
    if skipped[PHOTOGRAPH] > kept:
        raise DataError(f"Most frames in {root} show {PHOTOGRAPH}. Cut the people out with a segmentation model first.")


def losses(old: Index, new: dict[Name, Sequence], same_input: bool) -> list[str]:
    """The one rule for a store: no sequence goes or gets shorter, and one changes only where its own files did."""
    harmed: dict[str, list[Name]] = {}
    for before in (s for s in old.sequences if s.length):
        after = new.get(before.name)
        if after is None:
            how = "are not in the input, and would be lost"
        elif after.length < before.length:
            how = "would lose frames, which are now missing, empty or unreadable"
        elif after.digest != before.digest and not same_input:
            how = f"would change, as they were made with other settings or from another input, {old.source}"
        else:
            continue
        harmed.setdefault(how, []).append(before.name)
    total = sum(s.length > 0 for s in old.sequences)
    return [
        f"{len(names):,} of its {total:,} sequences {how} (such as {'/'.join(names[0])})."
        for how, names in harmed.items()
    ]


def decode_job(job: tuple[Name, str, Clip], recipe: Recipe) -> Decoded:
    return decode(job[2], recipe)


class Pretreatment:
    """One run, which brings the store in `folder` in line with the silhouettes under `root`."""

    def __init__(self, root: Path, folder: Path, recipe: Recipe) -> None:
        if not root.exists():
            raise DataError(f"There is nothing at {root.resolve()}. Point --input_path at the silhouettes.\n{HELP}")
        if is_store(root):
            raise DataError(f"{root} is a store already. Train on it with --set data.dataset_path=STORE.")
        existing(folder)
        self.root, self.folder, self.recipe = root, folder, recipe
        self.misfit = f"not in a {recipe.layout or 'subject/condition/view'} folder"
        self.sequences: dict[Name, Sequence] = {}
        self.origins: dict[Name, str] = {}
        self.frames = 0
        self.skipped: Counter[str] = Counter()  # frames, by reason
        self.counts: Counter[str] = Counter()  # sequences, by what became of them
        self.log: list[str] = []
        self.warnings: list[str] = []
        self.shown: dict[str, tuple[str, Frames, Decoded]] = {}  # one sequence for each of the first subjects

    def keep(self, sequence: Sequence, origin: str) -> None:
        first = self.sequences.setdefault(sequence.name, sequence)
        other = self.origins.setdefault(sequence.name, origin)
        if first.digest != sequence.digest:
            raise DataError(
                f"{other} and {origin} are both {'/'.join(sequence.name)}, and differ. "
                "Move one of them away, or tell them apart with data.layout."
            )
        if first is sequence:  # and not its copy, as in an archive beside the folder that it was unpacked to
            self.frames += sequence.length
            self.skipped.update(sequence.skipped)
            if self.skipped[PHOTOGRAPH] > 2000:
                refuse_photographs(self.root, self.frames, self.skipped)

    def read(self, writer: Writer, workers: int) -> None:
        published = self.recipe == Recipe(self.recipe.height, clean=False)
        marks = [] if published else [repr(self.recipe)]  # so that frames of two recipes never mix

        def jobs() -> Iterator[tuple[Name, str, Clip]]:
            for name, clip in named_clips(self.root, self.recipe.layout):
                bar.update(max(0, clip.progress - bar.n))
                if name is None:
                    self.skipped[self.misfit] += len(clip.files)
                    self.log.append(f"{clip.origin}: {self.misfit}")
                    self.warnings += [f"Warning: {clip.origin} is {self.misfit}"] * clip.is_video
                    continue
                stamp = clip.stamp(*marks)
                done = writer.find(name, stamp)
                if done and UNREADABLE not in done.skipped:  # what was unreadable gets another try
                    self.counts["unchanged"] += 1
                    self.keep(done, clip.origin)
                else:
                    yield name, stamp, clip

        with tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}", delay=0.5) as bar:
            for (name, stamp, clip), decoded in ordered_map(partial(decode_job, recipe=self.recipe), jobs(), workers):
                self.log += [f"{clip.origin}/{file}: {reason}" for file, reason in decoded.skipped]
                self.warnings += [f"Warning: {clip.origin}: {warning}" for warning in decoded.warnings]
                reasons = dict(Counter(reason for _, reason in decoded.skipped))
                self.keep(writer.add(name, stamp, decoded.frames, decoded.breaks, reasons), clip.origin)
                self.counts[f"read as {decoded.read_as}" if len(decoded.frames) else "with no usable frame"] += 1
                if len(self.shown) < sheet.ROWS and name[0] not in self.shown:
                    self.shown[name[0]] = ("/".join(name), preview(clip, decoded, private=True), decoded)
                bar.set_postfix_str(f"{self.frames:,} frames", refresh=False)
            bar.update(1 - bar.n)

    def check(self, harm: list[str]) -> None:
        refuse_photographs(self.root, self.frames, self.skipped)
        if harm:
            harm.insert(0, f"{self.folder} is left as it was, because")
            harm.append("Bring the files back, choose another --output_path or, if you mean it, pass --prune.")
        if not self.frames:
            reasons = "".join(f" {count} frames were left out: {reason}." for reason, count in self.skipped.items())
            mend = " Make data.layout fit the folders." if self.skipped[self.misfit] else ""
            harm.insert(0, f"Found no silhouettes under {self.root}.{reasons}{mend}")
        if harm:
            raise DataError("\n".join(harm))

    def run(self, workers: int, prune: bool) -> None:
        source = str(self.root.resolve())
        with locked(self.folder), closing(Writer(self.folder, self.recipe)) as writer:
            self.read(writer, workers)
            same_input = (writer.old.source, writer.old.recipe) == (source, self.recipe)
            try:
                self.check([] if prune else losses(writer.old, self.sequences, same_input))
            except DataError:
                writer.undo()
                raise
            self.counts["removed"] = len(writer.stored.keys() - self.sequences.keys())
            writer.finish(list(self.sequences.values()), source)
            if self.shown:
                with atomic(self.folder / SHEET) as file:
                    file.write(sheet.contact_sheet(self.shown.values()))
            elif self.counts["removed"]:  # it might show someone who has gone
                (self.folder / SHEET).unlink(missing_ok=True)

    def summary(self) -> str:
        kept = [s for s in self.sequences.values() if s.length]
        subjects = len({s.subject for s in kept})
        lines = [f"Kept {self.frames:,} frames in {len(kept):,} sequences of {subjects:,} subjects, in {self.folder}"]
        for s in (kept[i] for i in sorted({0, len(kept) // 2, len(kept) - 1})):
            lines.append(f"  {self.origins[s.name]}: subject {s.subject}, condition {s.condition}, view {s.view}")
        lines.append("  If those names are wrong, set data.layout.")
        lines += [f"Skipped {count:,} frames: {reason}" for reason, count in self.skipped.items() if count]
        lines += [f"Sequences {what}: {count:,}" for what, count in self.counts.items() if count]
        lines += self.warnings
        if self.shown:
            lines.append(f"Look at {self.folder / SHEET}. data.aligned and data.inverted overrule how frames are read.")
        return "\n".join(lines)
