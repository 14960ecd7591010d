"""Splits, subject lists and batches."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import Bomb

import config
from data_loader import DataError, Sequence, Store, lists, protocols, sampling


def split(subjects, validate=False, **data):
    store = SimpleNamespace(
        path="store", sequences=[Sequence(s, "nm-01", "000", 0, 1, "", [], "", {}) for s in subjects]
    )
    found = protocols.Protocol(store, config.load(None, {f"data.{k}": v for k, v in data.items()})["data"], validate)
    return [[int(s.subject) for s in part] for part in (found.train, found.valid, found.test)]


CASIA = [f"{i:03d}" for i in range(1, 125)]


@pytest.mark.parametrize(("count", "last"), [(23, 24), (24, 24), (61, 62), (62, 62), (73, 74), (74, 74)])
def test_casia_goes_by_subject_number(count, last):
    train, _, test = split(CASIA, pid_num=count)
    assert (len(train), train[-1], 5 in train, test) == (count, last, count == last, list(range(last + 1, 125)))
    assert split(CASIA[80:], pid_num=count)[::2] == [[], list(range(81, 125))]
    assert split(CASIA[:4], pid_num=count)[::2] == [[1, 2, 3, 4], []]


def test_oumvlp_is_odd_and_even():
    train, _, test = split([f"{i:05d}" for i in range(1, 10308)], dataset="OU-MVLP")
    assert train == list(range(1, 10306, 2)) and test == [*range(2, 10307, 2), 10307]


def test_validation_and_shuffle():
    assert split(CASIA, True, pid_num=74, valid_num=12)[1] == list(range(63, 75))
    for count, held in ((956, 100), (74, 7), (5, 2)):
        train, valid, _ = split(map(str, range(2000)), True, dataset="OU-LP", pid_num=count)
        assert len(valid) == held and train + valid == list(range(count))
    train, _, test = split(CASIA, pid_shuffle=True)
    assert len(train) == 73 and max(train) > 74 and sorted(train + test) == list(range(1, 125))
    assert split(CASIA[::2], pid_shuffle=True)[0] == [subject for subject in train if subject % 2]


LISTS = [
    "Train (2)\n1\n3\nTest subject ID (3)\n2\n4\n5",
    "ID (test),ID (train)\n2,1\n4,3\n5,\n",
    "Learning,Evaluation\n1,2\n3,4\n,5\n",
    "Training subject ID,Test subject ID\n1,2\n3,4\n,5\n",
    "\ufeffsep=;\r\nOU-MVLP;\r\n\r\nTraining subject ID;Test subject ID;\r\n1;2;\r\n3;4;\r\n;5;\r\n;;\r\n",
    '"Test","Train"\r"00002","00001"\r"00004","00003"\r"00005",""',
    "train\ttest\n1.0\t2.0\n3.0\t4.0\n\t5.0",
    "Train set:\r\n0000003\r\n0000001\r\n\r\nTest set:\r\n0000005 \r\n0000002\r\n0000004\r\n",
    '\ufeff{"TRAIN_SET": ["001", "003"],\r\n"TEST_SET": [2, "004", "005"]}',
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("text", LISTS)
def test_lists_as_saved(text, encoding, tmp_path):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    assert split(CASIA, partition=str(tmp_path / "list")) == [[1, 3], [], [2, 4, 5]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"train,test\n1,01\n", "both training and test: 1"),
        (b"1,2\n3,4\n", "line 1: a heading"),
        (b'train,test\n"10,305",2\n', "10,305 is neither plain digits"),
        (b"Train set:\n1\n2\nValidation\n3\nTest set:\n4\n", "line 4: Validation"),
        ("train,test\nRené,Zoë\n".encode("cp1252"), "UTF-8"),
        (b'{"TRAIN_SET": []}', "TEST_SET"),
        (b"", "no subjects"),
    ],
)
def test_lists_that_are_refused(data, cause, tmp_path):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(DataError, match=cause):
        lists.partition(tmp_path / "list")


def test_a_subject_may_be_called_test_a(tmp_path):
    (tmp_path / "list").write_text("Train set:\ntest_a\nbo\nTest set:\ntrainer\n")
    assert lists.partition(tmp_path / "list") == ({"test_a", "bo"}, {"trainer"}, set())


def test_mangled_lists_never_give_a_traceback(tmp_path):
    rng, read = random.Random(0), 0
    for _ in range(2000):
        data = bytearray(rng.choice([*LISTS, "0000024,0,1,30\r\n0000124,0,5,40\r\n"]).encode())
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choice(
                [b'"', b",", b"\n", b"\0", b"\xff", b"[", b"9" * 5000, "²".encode(), b""]
            )
        (tmp_path / "list").write_bytes(data)
        for reader in (lists.partition, lambda path: lists.frame_ranges(str(path), path.read_bytes())):
            try:
                read += bool(reader(tmp_path / "list"))
            except DataError as error:
                assert str(tmp_path) in str(error)
    assert read > 100


def sampler_of(store, draw="subjects", **changes):
    settings = config.load()["model"] | {"batch_size": (3, 4), "frame_num": 3} | changes
    wants = SimpleNamespace(window=(0,), whole_windows=False, draw=draw)
    return sampling.Sampler(Store(store), Store(store).sequences, ("nm-01", "nm-02"), wants, settings)


def test_batches_are_a_function_of_seed_and_step(store):
    def frames(step, share=slice(None), seed=0):
        return sampler_of(store, seed=seed).batch("triplet", share, step).frames.tobytes()

    assert frames(5) == frames(5, slice(0, 5)) + frames(5, slice(5, 12))
    assert len({frames(5), frames(6), frames(5, seed=1)}) == 3


@pytest.mark.parametrize("stage", ["ce", "triplet", "pairs"])
def test_every_sequence_can_be_drawn(store, stage):
    sampler = sampler_of(store, "pairs" if stage == "pairs" else "subjects")
    batches = [sampler.sequences(np.random.default_rng(step), stage) for step in range(300)]
    assert {s.start for batch in batches for _, s in batch} == {s.start for s in Store(store).sequences}
    for batch in batches if stage != "ce" else []:
        subjects = [s.subject for _, s in batch]
        assert len(set(subjects)) == 3 and subjects == [subject for subject in subjects[::4] for _ in range(4)]
        assert stage != "pairs" or [s.condition in sampler.gallery for _, s in batch] == [False, False, True, True] * 3


def test_ranked_batches_show_every_subject_in_the_same_places(store):
    batch = sampler_of(store, "places").sequences(np.random.default_rng(0), "pairs")
    assert len({s.subject for _, s in batch}) == 3 and [s[1:3] for _, s in batch] == [s[1:3] for _, s in batch[:4]] * 3


def test_training_on_some_conditions_leaves_the_test_whole(store):
    found = protocols.Protocol(Store(store), config.load(None, {"data.train_on": ("nm-01",)})["data"], True)
    assert [len({s.condition for s in part}) for part in (found.train, found.valid, found.test)] == [1, 7, 7]


@pytest.mark.parametrize("window", [(0,), (0, -1, -2), (0, -2, 2), (-3, 1, 0, 5)])
def test_a_member_has_every_frame_of_its_window_and_none_beyond_a_break(window):
    rng = np.random.default_rng(0)
    for _ in range(30):
        length = int(rng.integers(1, 20))
        breaks = [i for i in range(1, length) if rng.random() < 0.2]
        runs = np.split(np.arange(length), breaks)
        expected = [[min(max(t + step, run[0]), run[-1]) for step in window] for run in runs for t in run]
        assert (
            sampling.members(length, breaks, SimpleNamespace(window=window, whole_windows=False)).tolist() == expected
        )


@pytest.mark.parametrize("test", [["002", "004", "005"], ["002", "004"]], ids=["objects", "text"])
def test_the_original_releases_partition(tmp_path, test):
    np.save(tmp_path / "CASIA-B_2_False.npy", np.array([["001", "003"], test], object if len(test) == 3 else str))
    assert split(CASIA, partition=str(tmp_path / "CASIA-B_2_False.npy")) == [[1, 3], [], list(map(int, test))]
    np.save(tmp_path / "bad.npy", np.array([Bomb(tmp_path / "ran"), 1], object))
    with pytest.raises(DataError, match="bad.npy is not an array of two lists"):
        lists.partition(tmp_path / "bad.npy")
    assert not (tmp_path / "ran").exists()


def test_a_list_of_validation_subjects(tmp_path):
    (tmp_path / "list_val.txt").write_bytes(b"Validation set:\r\n0000007\r\n\r\n0000003\r\n")
    train, valid, _ = split(CASIA, True, pid_num=74, valid_list=str(tmp_path / "list_val.txt"))
    assert valid == [3, 7] and len(train) == 72
    with pytest.raises(DataError, match="not for training: 7"):
        split(CASIA, True, pid_num=6, valid_list=str(tmp_path / "list_val.txt"))


def test_a_limited_test_takes_evenly_spaced_frames():
    wants = SimpleNamespace(window=(0,), whole_windows=False)
    assert sampling.whole_set(np.arange(12), [], wants, 4).ravel().tolist() == [0, 3, 6, 9]
