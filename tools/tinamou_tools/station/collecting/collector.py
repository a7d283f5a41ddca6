"""The collector's loop: receive, commit, acknowledge; and in quiet moments, total up and ask for what lacks.

A message is acknowledged only after its commit. If the database or the broker fails, the connection is
dropped, and the broker hands out again whatever was not acknowledged.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from paho.mqtt.client import MQTTMessage
from sqlalchemy import select

from tinamou.errors import TinamouError
from tinamou.link.connection import Broker, LinkError, RefusedError
from tinamou.report.messages import Scores, Setup, encode
from tinamou_tools.station.collecting.subscription import UNACKNOWLEDGED, Subscription
from tinamou_tools.station.database import gaps, ingest, schema, totals
from tinamou_tools.station.database.connection import Database, DatabaseError, read_facts, upsert
from tinamou_tools.station.database.damage_scan import DamageScan
from tinamou_tools.station.database.set_aside import printable
from tinamou_tools.station.intake import IncomingMessages, RefusedMessage

log = logging.getLogger(__name__)

HEARTBEAT_S = 30
_POLL_S = 0.2
_CHORES_S = 1.0
_BUSY_CHORES_S = 30.0  # in a flood, which has no quiet moments
_PROMPT_S = 60.0
_REPORT_S = 60.0
_MOST_WAIT_S = 30.0
_CELLS_PER_COMMIT = 40_000  # windows times classes
_WARNINGS_PER_REPORT = 10


class Collector:
    """`republish` is a prefix under which batches and packed setups go out again as JSON."""

    def __init__(self, database: Database, broker: Broker, republish: str | None = None) -> None:
        self._database, self._republish = database, republish
        self._broker, self._mqtt = broker, broker.settings
        with database.reading() as db:  # so that two databases never share a session
            self._client_id = f"station/{read_facts(db)['id']:x}"
        self._asker, self._scan = gaps.ResendScheduler(), DamageScan()
        self._needed_setups: set[tuple[str, str]] = (
            set()
        )  # by sensor and id, until they are known to be stored
        self._heard_sensors: set[str] = set()  # their status may have to be fetched
        self._setups_passed_on: set[tuple[str, str]] = set()
        self._failed: set[str] = set()  # what has failed since the last report, and so is in the log
        self._tally: Counter[str] = Counter()
        self._reported_s = time.monotonic()
        self._quiet_s = self._chores_s = self._beat_s = -float("inf")
        self.subscribed, self.stopping = threading.Event(), threading.Event()

    def run(self) -> None:
        """Until `stopping` is set. Only a refusal at the very start is raised; all else is tried again."""
        wait_s, complaint = 0.25, ""
        while not self.stopping.is_set():
            began_s = time.monotonic()
            try:
                self._serve(Subscription(self._broker, self._client_id))
            except (LinkError, DatabaseError) as fault:
                if isinstance(fault, RefusedError) and not self.subscribed.is_set():
                    raise TinamouError(str(fault)) from None
                steady = time.monotonic() - began_s > _MOST_WAIT_S or self._quiet_s > began_s
                if steady or str(fault) != complaint:
                    log.warning("%s Trying again.", complaint := str(fault))
                wait_s = 0.25 if steady else min(2 * wait_s, _MOST_WAIT_S)
                self.stopping.wait(wait_s)
        self._report()

    @contextmanager
    def running(self) -> Iterator[None]:
        """On a thread. The block starts once it has subscribed."""
        (thread := threading.Thread(target=self.run, daemon=True)).start()
        try:
            if not self.subscribed.wait(2 * _MOST_WAIT_S):
                raise TinamouError(f"The broker {self._mqtt.url} does not answer. Try again.")
            yield
        finally:
            self.stopping.set()
            thread.join()

    def _serve(self, subscription: Subscription) -> None:
        log.info("Collecting %s/# from %s into %s.", self._mqtt.prefix, self._mqtt.url, self._database.name)
        self.subscribed.set()
        self._quiet_s, self._chores_s = -float("inf"), time.monotonic()
        work, flood = True, UNACKNOWLEDGED  # whatever waited for this connection may have been a flood
        try:
            with self._surviving("Looking for missing setups"), self._database.reading() as db:
                self._heard_sensors |= set(db.scalars(select(schema.sensors.c.sensor)))
                self._needed_setups |= gaps.setups_in_use(db)
            while not self.stopping.is_set():
                subscription.receive(_POLL_S)
                now_s = time.monotonic()
                if quiet := not subscription.inbox:
                    # A full queue drops setups and statuses too, even the retained ones of a subscription.
                    if flood >= UNACKNOWLEDGED:
                        subscription.renew()
                    self._quiet_s, flood = now_s, 0
                else:
                    flood += sum(not message.retain for message in subscription.inbox)
                    self._take(subscription, prompt=now_s - self._quiet_s < _PROMPT_S)
                if quiet and (
                    work or self._asker.has_returned_sensors or now_s - self._chores_s >= _CHORES_S
                ):
                    work = self._chores(subscription)
                elif now_s - self._chores_s >= _BUSY_CHORES_S:
                    while self._chores(subscription) and time.monotonic() - now_s < _BUSY_CHORES_S / 3:
                        pass
            self._total_up()
        finally:
            subscription.leave()

    @contextmanager
    def _surviving(self, job: str) -> Iterator[None]:
        """One bad row or message may spoil a job, but must not stop the collection for the whole fleet."""
        try:
            yield
        except (LinkError, DatabaseError):
            raise
        except Exception:
            if job not in self._failed:
                log.exception("%s failed. Collecting goes on.", job)
            self._failed.add(job)

    def _take(self, subscription: Subscription, prompt: bool) -> None:
        inbox = subscription.inbox
        retained = inbox[0].retain  # such a message can be of any age
        delivery, messages, cells = IncomingMessages(prompt=prompt and not retained), [], 0
        unpacked: list[Scores | Setup] = []
        while inbox and inbox[0].retain == retained and cells < _CELLS_PER_COMMIT:
            messages.append(message := inbox.popleft())
            before = len(delivery.items)
            unpacked += self._decode(message, delivery)
            if message.topic.split("/")[-2] == "packed-setup":
                unpacked += [item for item in delivery.items[before:] if isinstance(item, Setup)]
            cells += sum(10 + len(getattr(item, "classes", ())) for item in delivery.items[before:])
        self._commit(delivery, messages)
        self._heard_sensors |= {item.sensor for item in delivery.items}
        self._needed_setups |= {
            (item.sensor, item.setup) for item in delivery.items if isinstance(item, Scores)
        }
        if not retained:
            self._asker.note(delivery.items, time.monotonic())
        if self._republish:
            self._pass_on(subscription, unpacked, retained)
        for message in messages:
            subscription.acknowledge(message)

    def _decode(self, message: MQTTMessage, delivery: IncomingMessages) -> list[Scores]:
        """Add a message to the delivery. Returns its windows if it is a batch."""
        try:
            return delivery.add_message(self._mqtt.prefix, message.topic, bytes(message.payload))
        except Exception as fault:  # whatever the decoders did not foresee
            delivery.refusals.append(_malformed(message, fault))
            return []

    def _commit(self, delivery: IncomingMessages, messages: Sequence[MQTTMessage]) -> None:
        if not (delivery.items or delivery.refusals):
            return
        try:
            with self._database.writing() as db:
                receipt = ingest.store_messages(db, delivery, time.time())
        except DatabaseError:
            raise
        except Exception as fault:  # a message that got past the checks must not block all behind it
            log.exception("Storing failed.")
            for message in messages:
                alone = IncomingMessages(prompt=delivery.prompt)
                if len(messages) > 1:
                    self._decode(message, alone)
                else:
                    alone.refusals.append(_malformed(message, fault))
                self._commit(alone, [message] if len(messages) > 1 else [])
            return
        for refusal in receipt.refusals[: max(0, _WARNINGS_PER_REPORT - self._tally["set aside"])]:
            log.warning(
                "Set aside as %s: %s. %s",
                refusal.kind,
                printable(refusal.topic),
                printable(refusal.reason),
            )
        counts = {"new": receipt.new, "repeated": receipt.repeated, "given a true time": receipt.redated}
        self._tally.update(counts | {"set aside": len(receipt.refusals)})

    def _pass_on(self, subscription: Subscription, items: Sequence[Scores | Setup], retained: bool) -> None:
        """A retained setup comes again at each subscription, and is passed on only the first time."""
        setups = {(item.sensor, item.id) for item in items if isinstance(item, Setup)}
        for item in items:
            if isinstance(item, Setup) and retained and (item.sensor, item.id) in self._setups_passed_on:
                continue
            kind = f"setup/{item.id}" if isinstance(item, Setup) else "scores"
            subscription.send(
                f"{self._republish}/{item.sensor}/{kind}", encode(item), isinstance(item, Setup)
            )
        subscription.flush()
        self._setups_passed_on |= setups

    def _chores(self, subscription: Subscription) -> bool:
        """Whether there may be more to do."""
        with self._surviving("Asking for what is missing"):
            self._ask(subscription)  # first, because a metered sensor does not wait long
        with self._surviving("Looking for damage"):
            self._look_for_damage(subscription)
        refreshed = self._total_up()
        if time.monotonic() - self._beat_s >= HEARTBEAT_S:
            self._beat_s = time.monotonic()
            with self._database.writing() as db:
                upsert(db, schema.facts, [{"name": "connected_s", "value": int(time.time())}])
        self._chores_s = time.monotonic()
        if self._chores_s - self._reported_s >= _REPORT_S:
            self._report()
        return refreshed

    def _ask(self, subscription: Subscription) -> None:
        """A missing setup is looked for at the broker first, which costs its sensor nothing."""
        now_s, topic = time.monotonic(), self._mqtt.topic
        with self._database.writing() as db:
            self._needed_setups = missing = gaps.missing_setups(db, self._needed_setups)
            subscription.want_retained(
                topic(sensor, f"{kind}/{setup_id}")
                for sensor, setup_id in missing
                for kind in ("setup", "packed-setup")
            )
            requests = self._asker.requests(db, now_s, None if subscription.fetching else missing)
        for sensor, request in requests:
            subscription.send(topic(sensor, "resend"), encode(request))
        subscription.flush()
        self._tally["requests to resend"] += len(requests)
        subscription.want_retained(topic(sensor, "status") for sensor in self._heard_sensors)
        self._heard_sensors = set()
        subscription.fetch_retained(now_s)

    def _look_for_damage(self, subscription: Subscription) -> None:
        with self._database.writing() as db:
            damaged_setups = self._scan.step(db, time.monotonic())
        if damaged_setups:
            self._needed_setups.update(damaged_setups)
            subscription.renew()  # a sensor of the first release cannot be asked for them

    def _total_up(self) -> bool:
        """Whether there may be more to do."""
        refreshed = 0
        with self._surviving("Totalling"), self._database.writing() as db:
            refreshed = totals.refresh(db)
        return refreshed > 0

    def _report(self) -> None:
        if counts := +self._tally:
            log.info("Windows: %s.", ", ".join(f"{count} {what}" for what, count in counts.items()))
        self._tally, self._reported_s = Counter(), time.monotonic()
        self._failed.clear()


def _malformed(message: MQTTMessage, fault: Exception) -> RefusedMessage:
    return RefusedMessage("malformed", message.topic, repr(fault), bytes(message.payload))
