"""What was truly heard and when, and what the station must hold of it.

A segment is promised if it is on a sensor's card at the end, or if the collector has acknowledged it and its
row has not been damaged since. The same goes for a setting of the clock. These take a segment off the card:

    kill, power cut    it began in the last 70 s before one
    restore            it is not in the copy that was put back, or began in the 70 s before the copy was made
    damage             its window's row was damaged, or its minute of the open window, or that window's setup
    clone              it is only on a clone, which is switched off in the end

Each promised segment must be stored with its scores, and count once. Its time must be the true one, unless
the boot's last promised setting of the clock was wrong, or the clock was never set.
"""

import json
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import text

from tinamou.report.batch import decode_batch
from tinamou.report.messages import encode
from tinamou_tools.station.database.windows import WindowReader

UNSAVED_S = 70
SEGMENT_S = 10
THRESHOLD = 500  # in thousandths, as all scores here
ALWAYS_HEARD, NEVER_HEARD = "c0", "c1"  # the first makes every window list the start of each segment


@dataclass(eq=False)
class ClockSetting:
    boot_start_s: int


@dataclass(eq=False)
class Boot:
    name: str
    sensor: str
    serial: str
    true_start_s: int
    clock_settings: list = field(default_factory=list)
    segments: dict = field(default_factory=dict)  # by their start in whole seconds of uptime

    def segment_at(self, uptime_s):
        near = (self.segments.get(round(uptime_s) + offset_s) for offset_s in (0, -1, 1))
        return next(filter(None, near), None)


@dataclass(eq=False)
class Segment:
    boot: Boot
    uptime_s: float
    heard: dict  # the scores that reach the floor, by label

    def scores(self, class_count):
        scores = np.full(class_count, 0.01, np.float32)
        for label, score in self.heard.items():
            scores[int(label[1:])] = (score + 0.5) / 1000
        return scores

    def __str__(self):
        return f"the segment at {self.uptime_s:.1f} s of boot {self.boot.name} of {self.boot.serial}"


@dataclass
class Holdings:
    """The segments and clock settings on a card, and why any others that it once had are gone."""

    held: set = field(default_factory=set)
    gone: dict = field(default_factory=dict)
    setup_is_damaged: bool = False

    def add(self, fact):
        if fact not in self.gone or isinstance(fact, ClockSetting):
            self.held.add(fact)

    def remove(self, facts, reason):
        for fact in self.held.intersection(facts):
            self.held.remove(fact)
            self.gone[fact] = reason

    def copy(self):
        return Holdings(set(self.held), dict(self.gone), self.setup_is_damaged)

    def replaced_by(self, image):
        gone = image.gone | self.gone | dict.fromkeys(self.held - image.held, "restore")
        return Holdings(set(image.held), gone, image.setup_is_damaged)


class Oracle:
    def __init__(self, random, scheduler):
        self._random, self._scheduler = random, scheduler
        self.boots, self.acknowledged, self.acknowledged_setups = {}, set(), set()

    @staticmethod
    def labels(class_count):
        return [f"c{column}" for column in range(class_count)]

    def add_boot(self, sensor, serial, true_start_s):
        name = f"b{len(self.boots):07}"
        self.boots[name] = Boot(name, sensor, serial, true_start_s)
        return self.boots[name]

    def note_clock(self, boot, boot_start_s):
        if not boot.clock_settings or boot.clock_settings[-1].boot_start_s != boot_start_s:
            boot.clock_settings.append(ClockSetting(boot_start_s))

    def add_segment(self, boot, uptime_s, class_count):
        others = self._random.sample(self.labels(class_count)[2:], self._random.randint(0, 2))
        heard = {label: self._random.randint(100, 999) for label in [ALWAYS_HEARD, *others]}
        boot.segments[round(uptime_s)] = segment = Segment(boot, uptime_s, heard)
        return segment

    def excuse_unsaved(self, holdings, run, window_s, reason):
        """`run` is what the daemon has heard since its start."""

        def last(length_s):
            since_s = self._scheduler.now_s - length_s
            return [one for one in run if one.boot.true_start_s + one.uptime_s >= since_s]

        holdings.remove(last(UNSAVED_S), reason)
        if holdings.setup_is_damaged:
            holdings.remove(last(UNSAVED_S + window_s), "damage")

    def segments_of(self, window):
        """For a `scores` message as a dict. None stands for a segment that was never heard."""
        listed = window["classes"].get(ALWAYS_HEARD, {}).get("segments", ())
        return [self.boots[window["boot"]].segment_at(window["uptime_s"] + at_s) for at_s, _ in listed]

    def note_acknowledged(self, message):
        _, sensor, kind, *setup_id = message.topic.split("/")
        if setup_id:
            self.acknowledged_setups.add((sensor, *setup_id))
            return
        payloads = map(encode, decode_batch(message.payload)) if kind == "batch" else [message.payload]
        for fields in map(json.loads, payloads):
            if kind != "status":
                self.acknowledged.update(self.segments_of(fields))
            if fields.get("clock") == "synced":
                moment = np.datetime64(fields.get("start", fields.get("time")).rstrip("Z"), "s")
                start_s = int(moment.astype(int)) - fields["uptime_s"]
                settings = self.boots[fields["boot"]].clock_settings
                self.acknowledged.update([one for one in settings if one.boot_start_s == start_s][:1])


@dataclass(eq=False)
class _Stored:
    """A row of the station's `windows`, and the true segments that it holds."""

    name: str
    fields: dict
    boot: Boot
    start_s: int | None
    length_s: int
    segments: list
    counts: bool = False


class Verdict:
    """`errors` are the broken promises, and `counts` what became of the segments."""

    def __init__(self, oracle, db, cards, clones):
        self._oracle, self._db = oracle, db
        self.errors, self.counts = [], Counter()
        self._promised = oracle.acknowledged.union(*(card.held for card in cards))
        self._gone = {fact: "clone" for clone in clones for fact in (*clone.gone, *clone.held)}
        for card in cards:
            self._gone |= card.gone
        self._setups = {tuple(row) for row in db.execute(text("SELECT sensor, id FROM setups"))}
        self._windows = self._read_windows()
        self.counts["windows stored"] = len(self._windows)
        self._check_segments()
        self._check_times()
        self._check_clones()
        self._check_totals()

    def expect_stored(self, windows, setups):
        """What the sensors' stores hold in the end, which includes the windows that heard nothing."""
        self.errors += [
            f"{key} is on the card and not at the station." for key in windows - set(self._windows)
        ]
        used = {(one.boot.sensor, one.fields["setup"]) for one in self._windows.values()}
        missing = used & (setups | self._oracle.acknowledged_setups) - self._setups
        self.errors += [f"Setup {key} is not at the station." for key in missing]

    def _read_windows(self):
        windows = {}
        for row in self._db.execute(text("SELECT * FROM windows")):
            key = row.sensor, row.stream, row.seq
            try:
                fields = json.loads(zlib.decompress(row.body))
            except zlib.error:
                self.errors.append(f"{key} is still damaged.")
                continue
            if key in windows:
                self.errors.append(f"{key} is the number of two windows.")
            start, end = (np.datetime64(fields[name].rstrip("Z"), "s") for name in ("start", "end"))
            segments = self._oracle.segments_of(fields)
            boot, length_s = self._oracle.boots[fields["boot"]], int((end - start).astype(int))
            windows[key] = _Stored(
                str(key), fields, boot, row.start_s, length_s, list(filter(None, segments))
            )
            self._check_scores(windows[key], segments)
        # Which windows count is the station's decision, as exports get it. The checks below judge that.
        reader = WindowReader(self._db, {key[0] for key in windows})
        for sensor in {key[0] for key in windows}:
            for one in reader.timed(sensor, 0, 2**33):
                window = one.window
                windows[sensor, window.stream, window.seq].counts = (
                    bool(one.shares) and not one.on_second_board
                )
        return windows

    def _check_scores(self, window, segments):
        true = defaultdict(list)
        for segment in window.segments:
            for label, score in segment.heard.items():
                true[label].append(score)
        stored = {
            label: [round(score * 1000) for _, score in scores["segments"]]
            for label, scores in window.fields["classes"].items()
            if scores.get("segments")
        }
        if None in segments or stored != true or window.fields["listened_s"] != SEGMENT_S * len(segments):
            self.errors.append(f"{window.name} holds other scores than were heard.")

    def _check_segments(self):
        holders = defaultdict(list)
        for window in self._windows.values():
            for segment in window.segments:
                holders[segment].append(window)
        for boot in self._oracle.boots.values():
            for segment in boot.segments.values():
                self.counts["segments heard"] += 1
                self.counts[self._fate(segment, holders[segment])] += 1

    def _fate(self, segment, holders):
        times_counted = sum(window.counts for window in holders)
        if times_counted > 1:
            self.errors.append(f"{segment} counts in {[window.name for window in holders if window.counts]}.")
        if times_counted:
            return "segments that count once"
        if not holders and segment in self._promised:
            self.errors.append(f"{segment} is lost.")
        if not holders:
            return f"segments lost, as allowed: {self._gone.get(segment)}"
        if all(window.start_s is None for window in holders):
            return "segments stored with no time, as the clock was not set"
        others = [one for one in self._other_boards(holders[0]) if one.counts]
        if any(self._shared_s(window, others) for window in holders):
            return "segments stored apart, as a clone ran beside its source"
        rivals = [one for one in self._windows.values() if one.boot is segment.boot and one.counts]
        if not all(
            self._shared_s(window, [one for one in rivals if len(one.segments) >= len(window.segments)])
            for window in holders
        ):
            self.errors.append(f"{segment} is stored in {holders[0].name}, and does not count.")
        return "segments stored apart, as a restored window listened more"

    def _check_times(self):
        by_boot = defaultdict(list)
        for window in self._windows.values():
            by_boot[window.boot].append(window)
        for boot, windows in by_boot.items():
            settings = boot.clock_settings
            promised = [place for place, setting in enumerate(settings) if setting in self._promised]
            allowed = [setting.boot_start_s for setting in settings[max(promised, default=0) :]]
            allowed += [] if promised else [None]
            starts = {one.start_s and one.start_s - one.fields["uptime_s"] for one in windows}
            if len(starts) > 1 or not starts <= set(allowed):
                self.errors.append(f"Boot {boot.name} of {boot.serial} is dated {starts}, and not {allowed}.")
            elif starts == {boot.true_start_s}:
                self.counts["windows at their true time"] += len(windows)
            elif not settings or settings[-1].boot_start_s != boot.true_start_s:
                self.counts["windows without it, as their boot ended on an unset or wrong clock"] += len(
                    windows
                )
            else:
                reason = self._gone.get(settings[-1], "it came just before the daemon ended")
                self.counts[f"windows without it, as the correction was lost: {reason}"] += len(windows)

    def _other_boards(self, window):
        return [
            one
            for one in self._windows.values()
            if one.boot.sensor == window.boot.sensor and one.boot.serial != window.boot.serial
        ]

    @staticmethod
    def _shared_s(window, others):
        def seconds(one):
            return range(0) if one.start_s is None else range(one.start_s, one.start_s + one.length_s)

        return len(set(seconds(window)) & {second for one in others for second in seconds(one)})

    def _check_clones(self):
        """Of two boards that ran at once, one must give way. A board is known only through its setup."""
        doubling = defaultdict(set)
        known = [
            one for one in self._windows.values() if (one.boot.sensor, one.fields["setup"]) in self._setups
        ]
        counting = {one for one in known if one.counts and one.segments}
        for window in counting:
            others = [one for one in self._other_boards(window) if one in counting]
            if self._shared_s(window, others) > window.length_s / 2 + 2 * SEGMENT_S:
                doubling[window.boot.sensor].add(window.boot.serial)
        self.errors += [
            f"Both boards of {name} count at once." for name, own in doubling.items() if len(own) > 1
        ]

    def _check_totals(self):
        """A window belongs to the hour in which it starts. A sparse one has zeros only with its setup."""
        true = Counter()
        for window in self._windows.values():
            if not window.counts:
                continue
            hour = window.boot.sensor, window.start_s - window.start_s % 3600
            has_zeros = (
                window.fields["v"] == 1 or (window.boot.sensor, window.fields["setup"]) in self._setups
            )
            for segment in window.segments:
                true[*hour, "effort", ALWAYS_HEARD] += SEGMENT_S
                true[*hour, "effort", NEVER_HEARD] += SEGMENT_S * has_zeros
                true.update(
                    (*hour, "detections", label)
                    for label, score in segment.heard.items()
                    if score >= THRESHOLD
                )
        query = f"""
            SELECT sensor, hour_s, 'effort', label, listened_s FROM hours JOIN lineups USING (lineup)
            WHERE label IN ('{ALWAYS_HEARD}', '{NEVER_HEARD}')
            UNION ALL SELECT sensor, hour_s, 'detections', label, detections FROM detections
        """
        stored = Counter()
        for *key, amount in self._db.execute(text(query)):
            stored[tuple(key)] += amount
        wrong = [key for key in sorted(true | stored) if true[key] != stored[key]]
        self.errors += [f"The total {key} is {stored[key]}, and not {true[key]}." for key in wrong]
        self.counts["hourly totals that equal the truth"] = len(true | stored) - len(wrong)
