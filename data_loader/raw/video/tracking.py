"""Find people, and follow each from picture to picture. Their joints in one picture place their crop in the next."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from itertools import cycle, groupby, islice, product

import cv2
import numpy as np
from numpy.typing import NDArray

from .sighting import Place, Sighting, look
from .stream import Picture

STEP = 4  # ticks whose crops are placed together, so that cores can share them
RECENT, STRIDE = 4, 13  # sightings: a third of a second, and a second
MOST_PEOPLE = 3  # followed at once
OTHER_CLOTHES = 0.14  # a difference of colours, in any band
LEAST_STRIDE = 0.012  # 99% of CASIA-B's walks towards the camera pass it

type Track = list[Sighting]  # of one person, without losing sight of them


def unlike(a: Track, b: Track, slack: float = 1) -> bool:
    ours, theirs = (np.median([s.colours for s in track], axis=0) for track in (a, b))
    return bool(np.linalg.norm(ours - theirs, axis=1).max() > slack * OTHER_CLOTHES)


def walks(track: Track) -> bool:
    """The legs leave their usual shape by more than a mask's edge flickers, which is a pixel."""
    legs = np.array([s.frame[len(s.frame) * 5 // 8 :] for s in track]) > 127
    changed, pixel = legs != (legs.mean(0) > 0.5), len(track[0].frame) // 64
    return bool((changed[..., pixel:] & changed[..., :-pixel]).sum() > LEAST_STRIDE * legs.sum())


def expected(track: Track, tick: int) -> Place:
    """They go on as they were going."""
    before, last = track[-RECENT:][0], track[-1]
    speed = (last.place.centre - before.place.centre) / max(1, last.ticks[-1] - before.ticks[-1])
    return last.place._replace(centre=last.place.centre + speed * (tick - last.ticks[-1]))


def near(a: Place, b: Place, share: float) -> bool:
    return bool(np.hypot(*(a.centre - b.centre)) < share * max(a.radius, b.radius))


def moving(before: Picture, now: Picture) -> Iterator[Place]:
    """What moved otherwise than the whole picture did, the largest first."""
    scale = max(now.pixels.shape) / 320
    size = np.ceil(np.array(now.pixels.shape[1::-1]) / scale).astype(int).tolist()
    a, b = (
        cv2.resize(cv2.cvtColor(p.pixels, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        for p in (before, now)
    )
    a, b = (cv2.blur(x.astype(np.float32), (3, 3)) for x in (a, b))
    (x, y), _ = cv2.phaseCorrelate(a, b)
    panned = cv2.warpAffine(a, np.array([[1, 0, x], [0, 1, y]]), size, borderMode=cv2.BORDER_REPLICATE)
    change = min(np.abs(a - b), np.abs(panned - b), key=np.mean)
    blobs = cv2.morphologyEx((change > 10 + 4 * np.median(change)).view(np.uint8), cv2.MORPH_CLOSE, np.ones((15, 15)))
    boxes: NDArray[np.float64] = cv2.connectedComponentsWithStats(blobs)[2][1:] * scale
    for left, top, width, height, _ in sorted(boxes, key=lambda box: -box[4])[:4]:
        if max(width, height) > 16 * scale:
            centre = np.float32([left + width / 2, top + height / 2])
            ups = [(0, -1), (1, 0), (-1, 0)] if width > 1.3 * height else [(0, -1)]
            yield from (Place(centre, 0.7 * max(width, height) * np.float32(up)) for up in ups)


def grid(picture: Picture) -> Iterator[Place]:
    """For a camera that follows the walker, so that everything moves. The middle comes first."""
    size = np.float32(picture.pixels.shape[1::-1])
    for x, share in product((0.5, 0.3, 0.7), (0.55, 0.3)):
        yield Place(size * np.float32([x, 0.5]), np.float32([0, -share * size[1]]))
    yield from (Place(size / 2, np.float32([side * 0.4 * size[0], 0])) for side in (1, -1))


def thinned(pictures: Iterable[Picture]) -> Iterator[Picture]:
    """Every second tick is segmented, and stands for both. A window's frames are two ticks apart anyway."""
    waiting = range(0)
    for picture in pictures:
        start = waiting.start if waiting and waiting.stop == picture.ticks.start else picture.ticks.start
        waiting = range(start, picture.ticks.stop)
        if len(waiting) > 1:
            yield picture._replace(ticks=waiting)
            waiting = range(0)


def follow(pictures: Iterable[Picture], height: int, pool: Executor) -> list[Track]:
    tracks: list[Track] = []
    live: list[Track] = []
    before, places = None, iter(list[Place]())

    def find(picture: Picture, place: Place) -> Sighting | None:
        """The second look is from where the first says."""
        first = look(picture, place, height)
        return first and look(picture, first.place, height)

    for step, group in groupby(thinned(pictures), lambda picture: picture.ticks[-1] // STEP):
        now, *_ = chunk = list(group)
        if before is None or before.pixels.shape != now.pixels.shape:
            before, places = now, cycle(grid(now))

        # Look for newcomers: all the time while nobody is in view, and otherwise now and then.
        if not live or (len(live) < MOST_PEOPLE and step % 2 == 0):
            known = [expected(track, now.ticks[-1]) for track in live]
            tries = [
                p
                for p in moving(before, now)
                if all(p.up @ k.up > 0.3 * k.radius**2 and not near(p, k, 0.6) for k in known)
            ]
            tries = tries[:1] if live else [*tries[:3], *islice(places, int(step < 8 or step % 3 == 0))]
            for found in pool.map(find, cycle([now]), tries):
                if found and len(known) < MOST_PEOPLE and not any(near(found.place, k, 0.4) for k in known):
                    known.append(found.place)
                    live.append([found])
                    tracks.append(live[-1])
        before = now

        # One picture of a step is enough for those who stand, or are far smaller than another walker.
        sizes = [track[-1].height * (len(track) < STRIDE or walks(track[-STRIDE:])) for track in live]
        jobs = []
        for track, size in zip(live, sizes, strict=True):
            wanted = chunk if size > 0.6 * max(sizes) else chunk[-1:]
            wanted = [picture for picture in wanted if picture.ticks != track[-1].ticks]
            jobs.append([pool.submit(look, p, expected(track, p.ticks[-1]), height) for p in wanted])
        kept: list[Track] = []
        for track, own in zip(live, jobs, strict=True):
            seen = [sighting for job in own if (sighting := job.result())]
            if seen and len(track) >= RECENT and unlike(track[-RECENT:], seen, slack=1.4):
                tracks.append(track := [seen.pop(0)])  # the crop may have slipped to another person who passes
            if (seen or not own) and not any(near(t[-1].place, (seen or track)[-1].place, 0.15) for t in kept):
                track += seen
                kept.append(track)
        live = kept
    return tracks
