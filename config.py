"""The one config dict, and presets as overlays on it.

Edit `conf`, or leave it and pass `--preset NAME` and `--set KEY=VALUE`. In whole(30) or one_of("max", ...), the first
value is the default. A new key needs only a line here: a plain value will do, and takes others of its type.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or not __package__:
    import keys
    from keys import flag, from_zero, name, one_of, optional, positive, several, text, whole
else:
    from . import keys
    from .keys import flag, from_zero, name, one_of, optional, positive, several, text, whole

type Conf = dict[str, Any]

# fmt: off
conf, KEYS = keys.declare({
    "WORK_PATH": text("./work"),  # where outputs go
    "CUDA_VISIBLE_DEVICES": "0,1,2,3",  # the environment's own variable wins
    "data": {
        "raw_path": text("{WORK_PATH}/raw/{dataset}"),  # the raw silhouettes
        "dataset_path": text("{WORK_PATH}/store/{dataset}"),  # the store that pretreatment makes of them
        "resolution": one_of(64, 128, 192, 256),  # the height of the store's frames, and of other tools' weights
        "walkers": whole(0),  # render this many synthetic walkers into raw_path first

        # How raw frames are read: see docs/data.md. A store remembers these
        "clean": flag(True),  # keep only the walker in raw frames. False is the published recipe, to the pixel
        "aligned": optional(flag(False), "auto"),  # the frames are aligned already, and are only rescaled
        "inverted": optional(flag(False), "auto"),  # the figure is black on white
        "layout": optional(text("")),  # the last parts of a sequence's path, as {subject}/{view}_{condition}

        # The split and the protocol: see docs/data.md
        "dataset": text("CASIA-B"),  # a row of data_loader/datasets.py, or the name of your own
        "pid_num": whole(73),  # how many subjects train. The rest are tested
        "pid_shuffle": flag(False),  # they are a fixed random draw, and not the first
        "partition": optional(text("")),  # a file that lists the training and the test subjects, in place of those
        "train_on": several((), text("")),  # the conditions to train on. None is all
        "valid_num": whole(0),  # subjects held out to validate. 0 is 100 of OU-LP's 956, or else a tenth and at least 2
        "valid_list": optional(text("")),  # a file that lists them, such as OU-LP's list_val.txt
        "gallery": several((), text("")),  # the gallery's conditions, in place of the data set's
        "probes": several((), text("")),  # the probe sets, each a condition or NAME:condition+condition
        "matching": one_of("auto", "views", "pooled", "both"),  # view by view, or in one pooled gallery
        "mirror": optional(flag(False), "auto"),  # match in either direction, as identify does. Auto: on your own data
        "test_frames": whole(0),  # test and validate on at most this many evenly spaced frames. 0 is all
    },
    "model": {
        "model_name": name("GaitSet"),  # the run's folder

        # The network. A checkpoint knows its own, whatever is set here
        "network": text("gaitset"),  # a name in NETWORKS, in model/network/__init__.py
        "channels": several((32, 64, 128), whole(1, 1), 3),  # of the three blocks
        "stride": whole(1, 1, 2),  # with 2, C1 is 6×6 with that stride, and the second pool goes
        "set_pooling": one_of("max", "mean", "median", "sum", "conv", "pixel", "frame"),  # section 3.2
        "gei": flag(False),  # average the frames first, into a gait energy image
        "mgp": flag(True),  # the multilayer global pipeline, section 3.4
        "hpm_scales": whole(5, 1, 5),  # horizontal pyramid mapping, section 3.3: 1, 2, 4, ... strips
        "pyramid": flag(True),  # False keeps only the finest scale
        "hpm_shared": flag(False),  # a pipeline's strips share one matrix
        "hidden_dim": whole(256, 1),  # the values of each strip's embedding
        "batch_norm": flag(False),  # just before HPM's matrices
        "dropout": from_zero(0.0, below=1),  # in the same place
        "neck": flag(False),  # end in BatchNorm and strips of length 1, with cross-entropy beside the triplet loss
        "distance": one_of("concat", "strip"),  # between whole embeddings, or the mean of the strips' distances

        # Batches and losses
        "batch_size": several((8, 16), whole(2, 2), 2),  # P subjects × K sets, over all processes
        "frame_num": whole(30),  # frames in a set. 0 is all
        "frame_steps": several((), whole(1, 1)),  # frame_num doubles at each of these steps
        "with_replacement": flag(True),  # False repeats a sequence or a frame only where there are too few
        "augment": flag(False),  # widen a band of the torso in 40% of the sets, like a coat
        "retime": flag(False),  # stretch the windows of 25% of the sets, as other frame rates would
        "hard_or_full_trip": one_of("full", "hard"),  # the batch-all or the batch-hard triplet loss
        "margin": from_zero(0.2),  # the triplet loss's
        "triplet_weight": positive(1.0),  # beside the neck's cross-entropy, whose weight is 1
        "pairs": one_of("half", "all"),  # the siamese loss: the paper's, or a ranking of all pairs of views in a batch
        "seed": whole(0),  # with the step, it fixes weights, batches and dropout

        # The optimiser
        "optimizer": one_of("adam", "adam-l2", "sgd", "muon", "soap"),  # muon and soap leave classifiers to Adam
        "lr": positive(1e-4),  # the learning rate
        "lr_steps": several((), whole(1, 1)),  # it is divided by 10 at each of these, counted from the stage's start
        "schedule": one_of("steps", "linear"),  # linear: in each stage, up for 3% and down to 0 over the last 70%
        "momentum": from_zero(0.9, below=1),  # of sgd
        "muon_gain": positive(10.0),  # Muon's learning rate, as a multiple of Adam's
        "weight_decay": from_zero(0.0),  # decoupled from the gradient, except in sgd and adam-l2
        "total_iter": whole(80000),  # cross-entropy and triplet steps together

        # Cross-entropy before the triplet loss (section 3.5), and dimension reduction after it (section 3.7)
        "ce_iter": whole(0),  # the first steps use cross-entropy, on P×K random sequences
        "ce_lr": positive(1e-4),  # their learning rate
        "ce_lr_steps": several((), whole(1, 1)),  # as lr_steps
        "reduce_dim": whole(0),  # after total_iter, train a linear map to this many values on the frozen network
        "reduce_iter": whole(10000, 1),  # for this many steps
        "reduce_lr": positive(1e-4),  # at this rate

        # The run
        "start_from": optional(text("")),  # a checkpoint, or pretrained, that gives the network and its first weights
        "restore_iter": whole(0),  # go back to this checkpoint, once. Later ones move to a subfolder
        "save_iter": whole(10000, 1),  # steps between the checkpoints that are kept
        "valid_iter": whole(0),  # steps between validations. 0 is none
        "log_iter": whole(10, 1),  # steps between lines of the log
        "tensorboard": flag(False),  # also log to TensorBoard

        # The machine
        "device": one_of("auto", "cpu", "cuda", "mps"),  # auto is the first of cuda, mps and cpu that there is
        "precision": one_of("auto", "fp32", "bf16", "fp16"),  # auto trains in a half type where native; tests in fp32
        "processes": whole(0),  # that train together. 0 is one for each GPU
        "num_workers": whole(3),  # threads that draw batches
        "memory": from_zero(0.0),  # GB of activations to keep; the rest are computed again. 0 is 40% of a GPU, or 2.4
        "fast_path": flag(True),  # False runs a CPU as a GPU is run: the plain network, on the whole batch
        "compile": flag(False),  # train that plain network's frame layers through torch.compile
    },
})
# fmt: on

PRESETS: dict[str, dict[str, object]] = {}


def preset(title: str, base: str = "", data: Mapping[str, object] | None = None, **model: object) -> None:
    changes = keys.flatten({"data": dict(data or {}), "model": model | {"model_name": title}})
    PRESETS[title] = (PRESETS[base] if base else {}) | changes


# fmt: off
# GaitSet's Table 1: triplet only, cross-entropy, and cross-entropy followed by triplet tuning.
DROPOUT = 0.1
for size, subjects, ce, triplet, tune in (("st", 24, 70, 80, 30), ("mt", 62, 80, 80, 40), ("lt", 74, 90, 100, 60)):
    preset(f"{size}-triplet", data={"pid_num": subjects}, batch_norm=True, dropout=DROPOUT, total_iter=triplet * 1000)
    preset(f"{size}-ce", f"{size}-triplet", ce_iter=ce * 1000, total_iter=ce * 1000)
    preset(f"{size}-tune", f"{size}-ce", lr=1e-5, total_iter=(ce + tune) * 1000)
preset("oumvlp-triplet", "lt-triplet", {"dataset": "OU-MVLP", "pid_num": 5153}, channels=(64, 128, 256),
       batch_size=(32, 16), lr_steps=(150_000,), total_iter=800_000, save_iter=100_000, log_iter=100, memory=0.25)
preset("oumvlp-ce", "oumvlp-triplet", ce_iter=800_000, ce_lr_steps=(150_000,))
preset("oumvlp", "oumvlp-ce", lr_steps=(600_000,), total_iter=1_500_000)
preset("oumvlp-tune", "oumvlp")

# OpenGait's recipes for GaitSet. It has none for CCPG and SUSTech1K, which take CASIA-B's.
preset("opengait", data={"pid_num": 74}, optimizer="sgd", lr=0.1, weight_decay=5e-4, lr_steps=(10_000, 20_000, 30_000),
       total_iter=40_000, distance="strip", with_replacement=False)
preset("gait3d", "opengait", {"dataset": "Gait3D"}, optimizer="adam-l2", lr=1e-3, lr_steps=(30_000, 90_000),
       total_iter=180_000, batch_size=(32, 4), save_iter=30_000)
preset("grew", "opengait", {"dataset": "GREW"}, channels=(64, 128, 256), optimizer="adam", lr=1e-4, weight_decay=0.0,
       lr_steps=(150_000,), total_iter=250_000, batch_size=(32, 4), save_iter=50_000)
preset("ccpg", "opengait", {"dataset": "CCPG"})
preset("sustech1k", "opengait", {"dataset": "SUSTech1K"})

# Feature map pooling. The paper's 1.8 million iterations count pairs, of which a step has 128.
preset("oulp", data={"dataset": "OU-LP", "resolution": 128, "pid_num": 956}, network="siamese", dropout=0.5,
       batch_size=(64, 2), frame_num=0, optimizer="sgd", lr=1e-3, momentum=0.0, total_iter=14_063, valid_iter=10,
       log_iter=1, save_iter=1_563)
preset("casia-siamese", data={"train_on": tuple(f"nm-0{i}" for i in range(1, 7))}, network="siamese", pairs="all",
       set_pooling="mean", batch_size=(8, 4), frame_num=6, with_replacement=False, optimizer="muon", lr=3e-4,
       muon_gain=70, schedule="linear", total_iter=1000, valid_iter=1000)

# For a CPU.
preset("fast", data={"pid_num": 74}, stride=2, mgp=False, pyramid=False, hidden_dim=128, batch_norm=True, neck=True,
       distance="strip", batch_size=(8, 8), frame_num=4, frame_steps=(4000, 6200, 7100), with_replacement=False,
       augment=True, optimizer="soap", lr=4e-3, weight_decay=0.1, schedule="linear", total_iter=7200)
preset("motion", "fast", network="motion", stride=1, channels=(48, 64, 96), hidden_dim=64, retime=True, lr=6e-3,
       weight_decay=0.4, frame_steps=(1300, 2250, 2840), total_iter=2900)
preset("motion-short", "motion", frame_steps=(550, 900, 1080), total_iter=1100)
preset("finetune", start_from="pretrained", distance="strip", batch_size=(4, 4), frame_num=16, with_replacement=False,
       augment=True, retime=True, lr=2e-4, schedule="linear", total_iter=200)
preset("short", batch_size=(8, 4), frame_num=8, with_replacement=False, lr=1e-3, ce_lr=1e-3, schedule="linear",
       total_iter=500)
preset("demo", "short", {"dataset": "synthetic", "walkers": 36, "pid_num": 24}, channels=(16, 32, 64), hidden_dim=64,
       frame_num=4, lr=2e-3, total_iter=400)
# fmt: on

PATHS = ("WORK_PATH", "data.raw_path", "data.dataset_path", "data.partition", "data.valid_list", "model.start_from")


def load(preset: str | None = None, overrides: Mapping[str, object] | None = None) -> Conf:
    """`conf`, then the preset, then the overrides, all checked."""
    if preset and preset not in PRESETS:
        raise keys.ConfigError(f"There is no preset {preset}. The presets are {', '.join(PRESETS)}.")
    given = keys.flatten(conf) | PRESETS.get(preset or "", {}) | dict(overrides or {})
    flat = {path: keys.check(KEYS, path, value) for path, value in given.items()}
    for key in PATHS:
        if isinstance(path := flat[key], str):
            path = path.replace("{WORK_PATH}", str(flat["WORK_PATH"])).replace("{dataset}", str(flat["data.dataset"]))
            flat[key] = os.path.expanduser(path)
    return keys.nest(flat)
