"""What the commands share: --preset and --set, and one message for a mistake."""

import argparse
import io
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import keys
    import model
else:
    from . import config, data_loader, keys, model


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, suggest_on_error=True)
    options.add_argument("--preset", metavar="NAME", help="one of: " + ", ".join(config.PRESETS))
    options.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="see config.py")
    return options


def add_checkpoint_options(options: argparse.ArgumentParser) -> None:
    which = options.add_mutually_exclusive_group()
    which.add_argument("--iter", type=int, help="the configured run's checkpoint (default: its newest)")
    which.add_argument("--checkpoint", metavar="FILE", help="ours, the original's, OpenGait's; or pretrained, or best")


def add_cache_option(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "--cache", type=keys.boolean, default=False, metavar="True|False", help="read all frames first"
    )


def count(text: str) -> int:
    """An option that is a whole number from 1 up."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(pairs: list[str]) -> dict[str, object]:
    """["model.lr=0.1"] → {"model.lr": 0.1}"""
    overrides: dict[str, object] = {}
    for pair in pairs:
        path, equals, text = pair.partition("=")
        key = keys.find(config.KEYS, path)
        if not equals:
            raise keys.ConfigError(f"{path} must be {key.words}: write {path}=VALUE.")
        try:
            overrides[path] = key.parse(text)
        except ValueError:
            overrides[path] = text  # for the check to refuse
    return overrides


class SparseProgress:
    """Standard error where it is no terminal. Of a progress bar's redrawings, one in 30 seconds becomes a line."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self.shown_at, self.in_bar = stream, time.monotonic(), False

    def write(self, text: str) -> int:
        if text.startswith("\r") or (self.in_bar and text in ("", "\n")):
            self.in_bar = text != "\n"
            if text.strip() and time.monotonic() - self.shown_at > 30:
                self.shown_at = time.monotonic()
                self.stream.write(text.strip() + "\n")
            return len(text)
        self.in_bar = False
        return self.stream.write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


def tame_progress() -> None:
    if not sys.stderr.isatty() and not isinstance(sys.stderr, SparseProgress):
        sys.stderr = SparseProgress(sys.stderr)


def run(options: argparse.ArgumentParser, command: Callable[[argparse.Namespace, config.Conf], None]) -> None:
    """Run a script. A user's mistake ends it with one message and no traceback."""
    args = options.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    tame_progress()
    try:
        args.overrides = parse(args.set)
        conf = config.load(args.preset, args.overrides)
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", conf["CUDA_VISIBLE_DEVICES"])
        command(args, conf)
    except (keys.ConfigError, data_loader.DataError, model.ModelError, OSError) as error:
        sys.exit(f"error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not data_loader.files.is_machines_fault(error):
            raise
        sys.exit(
            "error: The machine ran out of memory. Free some, or lower --worker_num or model.memory, and run again."
        )
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
