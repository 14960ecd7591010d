"""The one config dict, and presets as overlays on it. docs/config.md explains every key.

Edit `conf`, or leave it and pass `--preset NAME` and `--set KEY=VALUE`.
"""

import argparse
import copy
import difflib
import io
import math
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

conf: dict[str, Any] = {
    "WORK_PATH": "./work",
    "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    "data": {
        "raw_path": "{WORK_PATH}/raw/{dataset}",
        "dataset_path": "{WORK_PATH}/store/{dataset}",
        "resolution": 64,
        "dataset": "CASIA-B",
        "pid_num": 73,
        "pid_shuffle": False,
        "partition": None,
        "gallery": (),
        "probes": (),
        "train_on": (),
        "valid_num": 0,
        "test_frames": 0,
        "walkers": 0,
    },
    "model": {
        "model_name": "GaitSet",
        # The network. A checkpoint carries these.
        "network": "gaitset",
        "channels": (32, 64, 128),
        "stride": 1,
        "set_pooling": "max",
        "gei": False,
        "mgp": True,
        "hpm_scales": 5,
        "pyramid": True,
        "hpm_shared": False,
        "hidden_dim": 256,
        "batch_norm": False,
        "dropout": 0.0,
        "neck": False,
        "distance": "concat",
        # Batches and losses
        "batch_size": (8, 16),
        "frame_num": 30,
        "frame_steps": (),
        "with_replacement": True,
        "augment": False,
        "hard_or_full_trip": "full",
        "margin": 0.2,
        "pairs": "half",
        "seed": 0,
        # The optimiser
        "optimizer": "adam",
        "lr": 1e-4,
        "lr_steps": (),
        "schedule": "steps",
        "momentum": 0.9,
        "muon_gain": 10.0,
        "weight_decay": 0.0,
        "total_iter": 80000,
        # Cross-entropy before the triplet loss, and dimension reduction after it
        "ce_iter": 0,
        "ce_lr": 1e-4,
        "ce_lr_steps": (),
        "reduce_dim": 0,
        "reduce_iter": 10000,
        "reduce_lr": 1e-4,
        # The run
        "start_from": None,
        "restore_iter": 0,
        "save_iter": 10000,
        "valid_iter": 0,
        "log_iter": 10,
        "tensorboard": False,
        "precision": "auto",
        "num_workers": 3,
        "processes": 0,
        "memory": 0.0,
    },
}

PRESETS: dict[str, dict[str, Any]] = {}


def preset(name: str, *bases: str, data: dict[str, Any] | None = None, **model: Any) -> None:
    overlay = {key: value for base in bases for key, value in PRESETS[base].items()}
    overlay |= {f"data.{key}": value for key, value in (data or {}).items()}
    PRESETS[name] = overlay | {f"model.{key}": value for key, value in model.items()} | {"model.model_name": name}


# GaitSet's Table 1: cross-entropy, triplet only, and cross-entropy followed by triplet tuning.
DROPOUT = 0.1
for size, subjects, ce, triplet, tune in (("st", 24, 70, 80, 30), ("mt", 62, 80, 80, 40), ("lt", 74, 90, 100, 60)):
    preset(f"{size}-triplet", data={"pid_num": subjects}, batch_norm=True, dropout=DROPOUT, total_iter=triplet * 1000)
    preset(f"{size}-ce", f"{size}-triplet", ce_iter=ce * 1000, total_iter=ce * 1000)
    preset(f"{size}-tune", f"{size}-ce", lr=1e-5, total_iter=(ce + tune) * 1000)
preset(
    "oumvlp-triplet", "lt-triplet", data={"dataset": "OU-MVLP", "pid_num": 5153}, channels=(64, 128, 256),
    batch_size=(32, 16), lr_steps=(150_000,), total_iter=800_000, save_iter=100_000, log_iter=100, memory=0.25,
)  # fmt: skip
preset("oumvlp-ce", "oumvlp-triplet", ce_iter=800_000, ce_lr_steps=(150_000,))
preset("oumvlp", "oumvlp-ce", lr_steps=(600_000,), total_iter=1_500_000)
preset("oumvlp-tune", "oumvlp")
preset(
    "opengait", data={"pid_num": 74}, optimizer="sgd", lr=0.1, weight_decay=5e-4, lr_steps=(10_000, 20_000, 30_000),
    total_iter=40_000, distance="strip", with_replacement=False,
)  # fmt: skip

# Feature map pooling: the paper's settings, and a recipe for CASIA-B on a laptop.
preset(
    "oulp", data={"dataset": "OU-LP", "resolution": 128, "pid_num": 956}, network="siamese", dropout=0.5,
    batch_size=(64, 2), frame_num=0, optimizer="sgd", lr=1e-3, momentum=0.0, total_iter=1_800_000,
    valid_iter=100, log_iter=100, save_iter=200_000,
)  # fmt: skip
preset(
    "casia-siamese", data={"train_on": tuple(f"nm-0{i}" for i in range(1, 7))}, network="siamese", pairs="all",
    set_pooling="mean", batch_size=(8, 4), frame_num=6, with_replacement=False, optimizer="muon", lr=3e-4,
    muon_gain=70, schedule="linear", total_iter=1000, valid_iter=1000,
)  # fmt: skip

# Minutes on a CPU.
preset(
    "short", batch_size=(8, 4), frame_num=8, with_replacement=False, lr=1e-3, ce_lr=1e-3, schedule="linear",
    total_iter=500,
)  # fmt: skip
preset(
    "fast", data={"pid_num": 74}, stride=2, mgp=False, pyramid=False, hidden_dim=128, batch_norm=True, neck=True,
    distance="strip", batch_size=(8, 8), frame_num=4, frame_steps=(4000, 6200, 7100), with_replacement=False,
    augment=True, optimizer="soap", lr=4e-3, weight_decay=0.1, schedule="linear", total_iter=7200,
)  # fmt: skip
preset(
    "demo", "short", data={"dataset": "synthetic", "walkers": 36, "pid_num": 24}, channels=(16, 32, 64),
    hidden_dim=64, frame_num=4, lr=2e-3, total_iter=400,
)  # fmt: skip


class Kind(NamedTuple):
    """What a key accepts."""

    words: str
    parse: Callable[[str], Any]
    allows: Callable[[Any], bool]


def whole(low: int, high: float = math.inf) -> Kind:
    words = f"a whole number from {low}" + (f" to {high}" if high < math.inf else " up")
    return Kind(words, int, lambda v: type(v) is int and low <= v <= high)


def real(words: str, within: Callable[[float], bool]) -> Kind:
    return Kind(f"a number {words}", float, lambda v: type(v) in (int, float) and math.isfinite(v) and within(v))


def one_of(*options: Any) -> Kind:
    return Kind("one of " + ", ".join(map(str, options)), type(options[0]), lambda v: v in options)


def several(kind: Kind, count: int = 0) -> Kind:
    return Kind(
        f"{count or 'any number of'} values with commas between them, each {kind.words}",
        lambda text: tuple(kind.parse(part.strip(" '\"")) for part in text.strip("()[] ").split(",") if part.strip()),
        lambda v: isinstance(v, tuple | list) and count in (0, len(v)) and all(map(kind.allows, v)),
    )


def boolean(text: str) -> bool:
    return ("false", "true", "0", "1", "no", "yes").index(text.lower()) % 2 == 1


TEXT = Kind("some text", str, lambda v: isinstance(v, str) and v != "")
NAME = Kind("a plain name", str, lambda v: TEXT.allows(v) and v[0] != "." and not set(v) & set("/\\:"))
FILE = Kind("a file or none", lambda t: None if t.lower() in ("", "none") else t, lambda v: v is None or TEXT.allows(v))
FLAG = Kind("True or False", boolean, lambda v: type(v) is bool)
KINDS = {
    key: kind
    for kind, keys in [
        (TEXT, "WORK_PATH raw_path dataset_path dataset"),
        (Kind("GPU numbers", str, lambda v: isinstance(v, str)), "CUDA_VISIBLE_DEVICES"),
        (NAME, "model_name"),
        (FILE, "partition start_from"),
        (FLAG, "pid_shuffle gei mgp pyramid hpm_shared batch_norm neck with_replacement augment tensorboard"),
        (whole(0), "pid_num valid_num test_frames walkers frame_num seed total_iter ce_iter reduce_dim restore_iter"),
        (whole(0), "valid_iter num_workers processes"),
        (whole(1), "hidden_dim reduce_iter save_iter log_iter"),
        (whole(1, 2), "stride"),
        (whole(1, 5), "hpm_scales"),
        (real("above 0", lambda v: v > 0), "lr ce_lr reduce_lr muon_gain"),
        (real("from 0 up", lambda v: v >= 0), "margin weight_decay memory"),
        (real("from 0 to below 1", lambda v: 0 <= v < 1), "dropout momentum"),
        (several(TEXT), "gallery probes train_on"),
        (several(whole(1)), "lr_steps ce_lr_steps frame_steps"),
        (several(whole(1), 3), "channels"),
        (several(whole(2), 2), "batch_size"),
        (one_of(64, 128, 192, 256), "resolution"),
        (one_of("gaitset", "siamese"), "network"),
        (one_of("max", "mean", "median", "sum", "conv", "pixel", "frame"), "set_pooling"),
        (one_of("concat", "strip"), "distance"),
        (one_of("full", "hard"), "hard_or_full_trip"),
        (one_of("half", "all"), "pairs"),
        (one_of("adam", "sgd", "muon", "soap"), "optimizer"),
        (one_of("steps", "linear"), "schedule"),
        (one_of("auto", "fp32", "bf16", "fp16"), "precision"),
    ]
    for key in keys.split()
}  # fmt: skip


class ConfigError(ValueError):
    """A mistake in the config or on the command line."""


def nearest(name: str, options: list[str]) -> str:
    def likeness(option: str) -> float:
        return max(difflib.SequenceMatcher(None, name, x).ratio() for x in (option, option.split(".")[-1]))

    return max(options, key=likeness)


def flatten(nested: dict[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in nested.items() if not isinstance(value, dict)}
    return flat | {f"{s}.{key}": value for s in nested if s not in flat for key, value in nested[s].items()}


def kind_of(key: str) -> Kind:
    known = [k for k in flatten(conf) if k.split(".")[-1] in KINDS]
    if key not in known:
        raise ConfigError(f"There is no config key {key}. The nearest is {nearest(key, known)}.")
    return KINDS[key.split(".")[-1]]


def parse(pairs: list[str]) -> dict[str, Any]:
    """["model.lr=0.1"] → {"model.lr": 0.1}"""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        kind = kind_of(key)
        try:
            overrides[key] = kind.parse(text) if equals else ...
        except ValueError:
            overrides[key] = text
    return overrides


def load(preset_name: str | None = None, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """`conf`, then the preset, then the overrides, all checked."""
    if preset_name and preset_name not in PRESETS:
        raise ConfigError(f"There is no preset {preset_name}. The presets are {', '.join(PRESETS)}.")
    result = copy.deepcopy(conf)
    for key, value in (flatten(conf) | PRESETS.get(preset_name or "", {}) | (overrides or {})).items():
        if not (kind := kind_of(key)).allows(value):
            mend = f": write {key}=VALUE." if value is ... else f", not {value!r}."
            raise ConfigError(f"{key} must be {kind.words}{mend}")
        section, _, name = key.rpartition(".")
        (result[section] if section else result)[name] = tuple(value) if isinstance(value, list) else value
    data, model = result["data"], result["model"]
    result["WORK_PATH"] = os.path.expanduser(result["WORK_PATH"])
    for section, name in ((data, "raw_path"), (data, "dataset_path"), (data, "partition"), (model, "start_from")):
        if section[name]:
            path = section[name].replace("{WORK_PATH}", result["WORK_PATH"]).replace("{dataset}", data["dataset"])
            section[name] = os.path.expanduser(path)
    if model["network"] == "siamese":
        if model["ce_iter"] or model["reduce_dim"] or model["gei"] or model["batch_size"][1] % 2:
            raise ConfigError(
                "The siamese network needs an even K in model.batch_size, and no ce_iter, reduce_dim or gei."
            )
        if model["pairs"] == "all" and model["dropout"]:
            raise ConfigError("model.pairs=all trains through the folded head, which needs model.dropout=0.")
    return result


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--preset", metavar="NAME", help="one of: " + ", ".join(PRESETS))
    result.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="wins over a preset")
    return result


def add_checkpoint_options(options: argparse.ArgumentParser) -> None:
    which = options.add_mutually_exclusive_group()
    which.add_argument("--iter", type=int, help="the configured run's checkpoint (default: its newest)")
    which.add_argument("--checkpoint", metavar="FILE", help="ours, the original's, OpenGait's; or pretrained, or best")


def add_cache_option(options: argparse.ArgumentParser) -> None:
    options.add_argument("--cache", type=boolean, default=False, metavar="True|False", help="read all frames first")


def count(text: str) -> int:
    """An option that is a whole number from 1 up."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run(
    options: argparse.ArgumentParser,
    command: Callable[[argparse.Namespace, dict[str, Any]], None],
    *mistakes: type[Exception],
) -> None:
    """Run a script. A user's mistake ends it with one message and no traceback."""
    args, mistakes = options.parse_args(), (ConfigError, OSError, *mistakes)
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args.overrides = parse(args.set)
        loaded = load(args.preset, args.overrides)
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", loaded["CUDA_VISIBLE_DEVICES"])
        command(args, loaded)
    except mistakes as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
