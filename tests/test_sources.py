"""Data as it is downloaded, and the store as the data changes."""

import io
import json
import pickle
import random
import shutil
import tarfile
import zipfile

import py7zr
import pytest
from helpers import call, contents, pretreating, refusal, write_frames, write_tree

from data_loader import DataError, Store, walkers
from data_loader.raw import archives, layouts, sources


@pytest.fixture
def tree(tmp_path):
    call(*pretreating(write_tree(tmp_path / "tree", [1, 2]), tmp_path / "expected"))
    return tmp_path / "tree"


def files_of(folder, prefix=""):
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.png"))}


def packed(files, kind, password=None):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif kind == "7z":
        with py7zr.SevenZipFile(buffer, "w", password=password) as archive:
            for name, data in files.items():
                archive.writestr(data, name)
    else:
        with tarfile.open(fileobj=buffer, mode="w:" + kind[4:]) as archive:
            for name, data in files.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def forms(tree):
    files = files_of(tree)
    png = next(iter(files.values()))
    tars = {f"GaitDatasetB-silh/{s}.tar.gz": packed(files_of(tree / s, f"{s}/"), "tar.gz") for s in ("001", "002")}
    litter = {"__MACOSX/001/nm-01/000/._001.png": b"x", "001/nm-01/000/._001.png": b"x", "001/.DS_Store": b"x"}
    litter |= {
        "001/nm-01/000/Thumbs.db": b"x",
        "001/nm-01/preview.png": png,
        "001/nm-01/000/@eaDir/a/b.png": png,
        "a.txt": b"",
    }
    litter |= {"002/nm-01/000/gei/gei.png": png, "002/nm-01/090/meta.pkl": pickle.dumps({})}
    walks = [path.relative_to(tree) for path in tree.glob("*/*")]
    shuffled = dict(random.Random(0).sample(sorted((files | litter).items()), len(files | litter)))
    return {
        "zip of tars": {"GaitDatasetB-silh.zip": packed(tars, "zip")},
        "tars": tars,
        "zipped walks": {f"{w}.zip": packed(files_of(tree / w, f"{w.name}/"), "zip") for w in walks},
        "doubled": {f"a/b/{name[:3]}/{name}": data for name, data in files.items()},
        "litter": {f"extra/{name}": data for name, data in (files | litter).items()},
        "archives beside their folders": tars | files,
        "windows zip": {"a.ZIP": packed({name.replace("/", "\\"): data for name, data in files.items()}, "zip")},
        **{f"shuffled {kind}": {f"all.{kind}": packed(shuffled, kind)} for kind in ("zip", "tar", "tar.gz", "7z")},
    }


def test_every_download_gives_the_same_store(tree, tmp_path):
    for name, files in forms(tree).items():
        root = write(tmp_path / name, files)
        for i, source in enumerate([root] + [root / next(iter(files))] * (len(files) == 1)):
            call(*pretreating(source, tmp_path / f"{name}-{i}"))
            assert contents(tmp_path / f"{name}-{i}") == contents(tmp_path / "expected"), name
        assert sum(path.is_file() for path in root.rglob("*")) == len(files)


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz", "7z"])
@pytest.mark.parametrize("share", [0, 0.5, 0.7])
def test_a_cut_archive_is_named(tree, tmp_path, kind, share):
    data = packed(files_of(tree), kind)
    (tmp_path / f"cut.{kind}").write_bytes(data[: int(len(data) * share) // 512 * 512])
    assert f"cut.{kind} is damaged" in refusal(*pretreating(tmp_path / f"cut.{kind}", tmp_path / "store"))


def test_oumvlp_through_all_three_scripts(tmp_path, tiny, monkeypatch):
    rng, views = random.Random(0), [*range(0, 91, 15), *range(180, 271, 15)]
    for view in views:
        for walk in ("00", "01"):
            for subject in (s for s in (1, 2, 3, 4, 10305, 10306, 10307) if s == 2 or rng.random() < 0.8):
                images = walkers.render(subject, walk, view, 1)
                write_frames(tmp_path / f"folders/Silhouette_{view:03d}-{walk}/{subject:05d}", images, "{:04d}.png")
                write_frames(tmp_path / f"opengait/{subject:05d}/{walk}/{view:03d}", images, "{:04d}.png")
    shutil.copytree(tmp_path / "folders", tmp_path / "7z")
    for folder in sorted((tmp_path / "7z").iterdir())[:2]:
        folder.with_suffix(".7z").write_bytes(packed(files_of(folder, f"{folder.name}/"), "7z", "s3cret"))
        shutil.rmtree(folder)
    archives.password.cache_clear()
    assert "GAITSET_PASSWORD" in refusal(*pretreating(tmp_path / "7z", tmp_path / "7z-store"))
    monkeypatch.setenv("GAITSET_PASSWORD", "wrong")
    assert "password is wrong" in refusal(*pretreating(tmp_path / "7z", tmp_path / "7z-store"))
    archives.password.cache_clear()
    monkeypatch.setenv("GAITSET_PASSWORD", "s3cret")
    said = [call(*pretreating(tmp_path / name, tmp_path / f"{name}-store")) for name in ("7z", "folders", "opengait")]
    archives.password.cache_clear()
    assert (
        contents(tmp_path / "7z-store") == contents(tmp_path / "folders-store") == contents(tmp_path / "opengait-store")
    )

    run = ["--preset", "oumvlp", *tiny, f"data.dataset_path={tmp_path / '7z-store'}", "model.ce_iter=1"]
    said += [call("train", *run), call("test", "--json", tmp_path / "r.json", *run)]
    found = json.loads((tmp_path / "r.json").read_text())
    assert (
        "4 test subjects" in found["title"] and len(found["rank1"]["NM"]["matrix"]) == len(found["gallery_views"]) == 14
    )
    assert found["rank1_enrolled"]["NM"]["mean"] > found["rank1"]["NM"]["mean"]
    call("experiments", "oumvlp", "--json", tmp_path / "t.json", *run)
    table = json.loads((tmp_path / "t.json").read_text())["oumvlp"]
    assert (
        table["mean"]["all views"] == pytest.approx(found["rank1"]["NM"]["mean"])
        and table["015"]["four views"] is not None
    )
    assert "s3cret" not in str(said) and not any(
        b"s3cret" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()
    )


def test_oulp_through_all_three_scripts(tmp_path, tiny):
    subjects, root = [24, 124, 6218964, 7, 80, 900], tmp_path / "OULP-C1V1_Pack"
    frames = root / "OULP-C1V1_NormalizedSilhouette(88x128)"
    for walk, role in enumerate(("Gallery", "Probe")):
        for subject in subjects:
            write_frames(
                frames / f"Seq0{walk}/{subject:07d}", walkers.render(subject, role, 70, 10, (88, 128)), "{:08d}.png"
            )
        for i, view in enumerate((55, 65, 75, 85)):
            lines = "".join(f"{subject:07d},{walk},{1 + 2 * i},{4 + 2 * i}\r\n" for subject in subjects)
            write(
                root,
                {f"OULP-C1V1_SubjectIDList(FormatVersion1.0)/IDList_OULP-C1V1-A-{view}_{role}.csv": lines.encode()},
            )
    (frames / "Seq00/0000024/00000003.png").unlink()
    (tmp_path / "list_train_test.txt").write_bytes(
        b"Train set:\r\n6218964\r\n0000024\r\n0000007\r\n0000900\r\n\r\nTest set:\r\n0000124\r\n0000080\r\n"
    )
    shutil.make_archive(tmp_path / "pack", "zip", tmp_path, root.name)
    for i, source in enumerate((root, frames, tmp_path / "pack.zip")):
        call(*pretreating(source, tmp_path / f"store{i}", "--preset", "oulp"))
        assert contents(tmp_path / f"store{i}") == contents(tmp_path / "store0")
    store = Store(tmp_path / "store0")
    assert len(store.sequences) == 48 and store.frames("0000024", "Seq00", "55").shape == (3, 128, 88)
    assert (
        store.frames("0000007", "Seq01", "65")[0].tobytes()
        == walkers.render(7, "Probe", 70, 10, (88, 128))[2].convert("L").tobytes()
    )
    for network in ("siamese", "gaitset"):
        run = [
            "--preset",
            "oulp",
            *tiny,
            f"data.dataset_path={store.path}",
            f"data.partition={tmp_path / 'list_train_test.txt'}",
        ]
        run += [f"model.network={network}", f"model.model_name={network}", "model.frame_num=0"]
        assert "best" in call("train", *run).out
        call("test", "--json", tmp_path / "r.json", *run)
        found = json.loads((tmp_path / "r.json").read_text())
        assert found["probe_views"] == ["55", "65", "75", "85"] and found["counts"] == {"gallery": 8, "NM": 8}
    assert "data.resolution=128" in refusal(
        "test", "--checkpoint", tmp_path / "checkpoint/gaitset/best.pt", *tiny, "data.dataset=CASIA-B"
    )


def test_a_protocol_of_ones_own(tmp_path, tiny):
    for i, name in enumerate(["ann", "bo", "cy", "di"]):
        for walk in ("mon", "tue", "rain"):
            write_frames(tmp_path / f"raw/{name}/{walk}/door", walkers.render(i, walk, 90, 2))
    call(*pretreating(tmp_path / "raw", tmp_path / "store"))
    run = [*tiny, f"data.dataset_path={tmp_path / 'store'}", "data.pid_num=2"]
    assert "data.dataset" in refusal("train", *run)
    call("train", *run, "data.dataset=office")
    assert "gallery 6, all 6\nPooled gallery" in call("test", *run, "data.dataset=office").out
    assert "data.gallery" in refusal("test", *run, "data.dataset=office", "data.gallery=mon")
    ran = call("test", *run, "data.dataset=office", "data.gallery=mon", "data.probes=DRY:tue+wed,rain,snow")
    assert "gallery 2, DRY 2, rain 2\n" in ran.out and "no condition named wed" in ran.err and "named snow" in ran.err


def test_the_store_follows_the_data(tree, tmp_path):
    store = tmp_path / "expected"
    write_tree(tree, [3])
    write_frames(tree / "001/nm-01/000", walkers.render(9, "x", 0, 3))
    shutil.rmtree(tree / "002/nm-05")
    ran = call(*pretreating(tree, store, "--prune"))
    assert "unchanged: 5" in ran.out and "removed: 2" in ran.out
    call(*pretreating(tree, tmp_path / "fresh"))
    assert contents(store) == contents(tmp_path / "fresh")
    assert sum(path.stat().st_size for path in store.glob("frames-*")) == 10 * 3 * 64 * 44


def test_nothing_is_written_over(tree, tmp_path):
    before, store = contents(tmp_path / "expected"), tmp_path / "expected"
    for name in ("notes.txt", "index.json"):
        folder = write(tmp_path / f"with {name}", {name: b"mine"})
        assert "not a store" in refusal(*pretreating(tree, folder))
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == {name: b"mine"}
    assert "not a store" in refusal(*pretreating(tree, tree))
    assert "no walkers are rendered" in refusal("pretreatment", "--preset", "demo", "--set", f"data.raw_path={tree}")
    assert "subject/condition/view" in refusal(*pretreating(tree / "001", store))
    assert "4 of its 8 sequences are not in the input" in refusal(
        *pretreating(write_tree(tmp_path / "other", [1]), store)
    )
    (tree / "003").symlink_to(tmp_path / "unmounted")
    assert "003 is a link to nothing" in refusal(*pretreating(tree, store))
    (tree / "003").unlink()
    assert "not 128" in refusal(*pretreating(tree, store, "--set", "data.resolution=128"))
    write_frames(tree / "copy/001/nm-01/000", walkers.render(9, "x", 0, 3))
    assert "are both 001/nm-01/000" in refusal(*pretreating(tree, store))
    assert contents(store) == before


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing", "index", "newer"])
def test_a_damaged_store_is_named(tree, tmp_path, damage):
    store = tmp_path / "expected"
    before, path = contents(store), store / ("index.json" if damage in ("index", "newer") else "frames-0.u8")
    data = path.read_bytes()
    path.write_bytes(
        {"flipped": b"\7" + data[1:], "newer": data.replace(b'"version": 2', b'"version": 3')}.get(damage, data[:-9])
    )
    if damage == "missing":
        path.unlink()
    with pytest.raises(DataError, match=path.name):
        contents(store)
    if path.suffix == ".u8":
        call(*pretreating(tree, store))
        assert contents(store) == before


def test_the_store_is_mapped_and_never_copied(store):
    opened = Store(store)
    assert len(pickle.dumps(opened)) < 1000
    frames = pickle.loads(pickle.dumps(opened)).frames("001", "nm-01", "000")
    assert frames.dtype == "uint8" and not frames.flags.owndata and not frames.flags.writeable


def test_missing_and_raw_data_say_what_to_do(tree, tmp_path):
    for script in ("train", "test"):
        assert "python pretreatment.py --input_path" in refusal(script, "--set", f"data.dataset_path={tree}")
    for script in ("pretreatment", "train", "test"):
        message = refusal(script, "--set", f"WORK_PATH={tmp_path / 'empty'}")
        assert str(tmp_path / "empty") in message and "CASIA-B" in message and "make demo" in message


def test_limits(tmp_path, monkeypatch):
    nested = {"1/a/0/1.png": b""}
    for _ in range(sources.MAX_NESTING + 1):
        nested = {"a.zip": packed(nested, "zip")}
    assert "archives inside one another" in refusal(*pretreating(write(tmp_path / "deep", nested), tmp_path / "s"))
    long = {"a.zip": packed({f"1/a/0/{i}.png": b"" for i in range(sources.MAX_FRAMES + 1)}, "zip")}
    assert "20001 frames" in refusal(*pretreating(write(tmp_path / "long", long), tmp_path / "s"))
    monkeypatch.setattr(sources, "MAX_FILE", 10)
    big = {"1/a/0/1.png": bytes(11)}
    for name, files in (("big", big), ("big zip", {"a.zip": packed(big, "zip")})):
        assert "1.png is past the limit" in refusal(*pretreating(write(tmp_path / name, files), tmp_path / "s"))


def test_zip_names_as_macos_writes_them(tmp_path):
    (tmp_path / "a.zip").write_bytes(packed({"JosXX/a/0/1.png": b""}, "zip").replace(b"JosXX", "José".encode()))
    assert [name for name, _ in layouts.named_clips(tmp_path / "a.zip")] == [("José", "a", "0")]


def test_a_link_back_to_a_parent_is_not_followed(tree, tmp_path):
    (tree / "001/loop").symlink_to(tree)
    call(*pretreating(tree, tmp_path / "store"))
    assert contents(tmp_path / "store") == contents(tmp_path / "expected")


def test_odd_paths_never_give_a_traceback(tmp_path):
    rng = random.Random(0)
    words = [
        "",
        ".",
        "..",
        "001",
        "é",
        "²",
        "9" * 80,
        " ",
        "a\\b",
        "Seq00",
        "0000001",
        "Silhouette_000-00",
        "x.zip",
        "1.png",
    ]
    ends = ["1.png", ".png", "a.PKL", "b.tar.gz", "IDList_OULP-C1V1-A-55_Probe.csv", "IDList_OULP.csv", ""]
    outcomes = set()
    for _ in range(400):
        names = [
            "/".join([*rng.choices(words, k=rng.randrange(5)), rng.choice(ends)]) or "/"
            for _ in range(rng.randrange(4))
        ]
        (tmp_path / "a.zip").write_bytes(packed(dict.fromkeys(names, b"1,0,1,2"), "zip"))
        try:
            outcomes |= {name is None or len(name) for name, _ in layouts.named_clips(tmp_path / "a.zip")}
        except DataError as error:
            outcomes.add(str(tmp_path) in str(error) and "refused")
    assert outcomes == {True, 3, "refused"}


@pytest.mark.parametrize("twin", ["002.bmp", "002 - Copy.png", "002 - Copy (2).png", "002 copy 2.png", "002 (1).png"])
def test_a_frame_that_is_there_twice(tree, tmp_path, twin):
    folder = tree / "001/nm-01/000"
    shutil.copy(folder / "002.png", folder / twin)
    message = refusal(*pretreating(tree, tmp_path / "store"))
    assert all(part in message for part in (str(folder), twin, "002.png"))


def test_frames_that_windows_numbered(tree, tmp_path):
    for path in list(tree.rglob("*.png")):
        path.rename(path.with_name(f"walk ({int(path.stem)}).png"))
    call(*pretreating(tree, tmp_path / "store"))
    assert contents(tmp_path / "store") == contents(tmp_path / "expected")
