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

from tinamou.errors import TinamouError
from tinamou.link.connection import Broker, LinkError, RefusedError
from tinamou.report.messages import Scores, encode
from tinamou_tools.station import ledger, schema, totals
from tinamou_tools.station.database import Database, DatabaseError, read_facts, upsert
from tinamou_tools.station.gaps import Asker
from tinamou_tools.station.intake import Delivery, Refusal
from tinamou_tools.station.subscription import UNACKNOWLEDGED, Subscription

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
    """`republish` is a prefix under which the windows of batches go out again as `scores`."""

    def __init__(self, database: Database, broker: Broker, republish: str | None = None) -> None:
        self._database, self._republish = database, republish
        self._broker, self._mqtt = broker, broker.settings
        with database.reading() as db:  # so that two databases never share a session
            self._client_id = f"station/{read_facts(db)['id']:x}"
        self._asker = Asker()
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
                if quiet and (work or now_s - self._chores_s >= _CHORES_S):
                    work = self._chores(subscription)
                elif now_s - self._chores_s >= _BUSY_CHORES_S:
                    while self._chores(subscription) and time.monotonic() - now_s < _BUSY_CHORES_S / 3:
                        pass
            with self._database.writing() as db:
                totals.refresh(db)
        finally:
            subscription.close()

    def _take(self, subscription: Subscription, prompt: bool) -> None:
        inbox, prefix = subscription.inbox, self._mqtt.prefix
        retained = inbox[0].retain  # such a message can be of any age
        delivery, messages, unpacked, cells = Delivery(prompt=prompt and not retained), [], [], 0
        while inbox and inbox[0].retain == retained and cells < _CELLS_PER_COMMIT:
            messages.append(message := inbox.popleft())
            before = len(delivery.items)
            unpacked += delivery.take(prefix, message.topic, bytes(message.payload))
            cells += sum(10 + len(getattr(item, "classes", ())) for item in delivery.items[before:])
        self._commit(delivery, messages)
        if not retained:
            self._asker.heard({item.sensor for item in delivery.items}, time.monotonic())
        if self._republish:
            self._pass_on(subscription, unpacked)
        for message in messages:
            subscription.acknowledge(message)

    def _commit(self, delivery: Delivery, messages: Sequence[MQTTMessage]) -> None:
        if not (delivery.items or delivery.refusals):
            return
        try:
            with self._database.writing() as db:
                receipt = ledger.record(db, delivery, time.time())
        except DatabaseError:
            raise
        except Exception as fault:  # a message that got past the checks must not block all behind it
            log.exception("Storing failed.")
            for message in messages:
                alone = Delivery(prompt=delivery.prompt)
                if len(messages) > 1:
                    alone.take(self._mqtt.prefix, message.topic, bytes(message.payload))
                else:
                    alone.refusals.append(
                        Refusal("malformed", message.topic, repr(fault), bytes(message.payload))
                    )
                self._commit(alone, [message] if len(messages) > 1 else [])
            return
        for refusal in receipt.refusals[: max(0, _WARNINGS_PER_REPORT - self._tally["set aside"])]:
            log.warning(
                "Set aside as %s: %s. %s",
                refusal.kind,
                ledger.plain(refusal.topic),
                ledger.plain(refusal.reason),
            )
        counts = {"new": receipt.new, "repeated": receipt.repeated, "given a true time": receipt.repaired}
        self._tally.update(counts | {"set aside": len(receipt.refusals)})

    def _pass_on(self, subscription: Subscription, windows: Sequence[Scores]) -> None:
        for window in windows:
            subscription.send(f"{self._republish}/{window.sensor}/scores", encode(window))
        subscription.flush()

    def _chores(self, subscription: Subscription) -> bool:
        """Whether there may be more to do."""
        with self._database.writing() as db:
            now_s = time.monotonic()
            requests, refreshed = self._asker.requests(db, now_s), totals.refresh(db)
            if now_s - self._beat_s >= HEARTBEAT_S:
                self._beat_s = now_s
                upsert(db, schema.facts, [{"name": "connected_s", "value": int(time.time())}])
        for sensor, request in requests:
            subscription.send(self._mqtt.topic(sensor, "resend"), encode(request))
        subscription.flush()
        self._tally["requests to resend"] += len(requests)
        self._chores_s = time.monotonic()
        if self._chores_s - self._reported_s >= _REPORT_S:
            self._report()
        return refreshed > 0

    def _report(self) -> None:
        if counts := +self._tally:
            log.info("Windows: %s.", ", ".join(f"{count} {what}" for what, count in counts.items()))
        self._tally, self._reported_s = Counter(), time.monotonic()
