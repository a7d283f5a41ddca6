"""The ten minutes after a boot, while someone may be standing at the tree."""

import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from tinamou.boot import led
from tinamou.boot.board import sync_rtc
from tinamou.boot.card import ACCEPTED_FILE, STATUS_FILE
from tinamou.check import CheckResult, checks_as_text, microphone_by_daemon
from tinamou.config import load_settings
from tinamou.report.results import SPOOL_FOLDER, SUFFIX, uncollected
from tinamou.status import read_report
from tinamou.status_reporter import AFTER_START_S, read_boot_notes
from tinamou.system.clock import Clock
from tinamou.system.files import read_text, write_atomically

_CHECK_S = 240
_STEADY_TICKS = 8
_SETTLE_S = 90  # for the daemon's first word
_STUCK = "Results could not be copied to the boot partition, and wait in the store. Reboot."


class _Checked(msgspec.Struct):
    checks: list[CheckResult]


class _Checker:
    """Runs the check again whenever the state has changed, so the card tells how the sensor was left."""

    def __init__(self, config: Path, pool: ThreadPoolExecutor) -> None:
        self._config, self._pool = config, pool
        self._running: Future[list[CheckResult]] | None = None
        self._checked: object = None
        self._changed_for = 0
        self.checks: list[CheckResult] | None = None

    def tick(self, state: object, microphone: CheckResult | None) -> None:
        """`microphone` is the daemon's own verdict, which is newer than that of any check."""
        if self._running and self._running.done():
            self.checks, self._running = self._running.result(), None
        for index, check in enumerate(checks := self.checks or []):
            if check.name == "microphone" and microphone and microphone.passed != check.passed:
                checks[index] = microphone
            elif check.name == "microphone" and not (microphone or check.passed or self._running):
                self._checked = None  # a daemon at rest does not notice a microphone, so look again
        # Some brokers drop the daemon for a moment when the check logs in, which must not start another.
        self._changed_for = 0 if self._running or state == self._checked else self._changed_for + 1
        if self._changed_for > (_STEADY_TICKS if self.checks else 0):
            self._checked, self._changed_for = state, 0
            self._running = self._pool.submit(_check, self._config)


def attend(config: Path, boot: Path) -> None:
    settings, clock = load_settings(config), Clock()
    began_s, written, carried, connected = clock.uptime_s(), None, None, False
    accepted = (read_text(boot / ACCEPTED_FILE) or "").split()
    with led.restored_afterwards(), ThreadPoolExecutor(1) as pool:
        checker = _Checker(config, pool)
        while (spent_s := clock.uptime_s() - began_s) < AFTER_START_S:
            if settings.rtc != "none":
                sync_rtc(clock.read().synced)
            spooled = set((settings.state_dir / SPOOL_FOLDER).glob(f"*{SUFFIX}"))
            if carried is None or spooled - carried:
                carried = spooled
                stuck = not _carry()
                waiting = len(uncollected(boot))
            report = read_report(config, clock)
            connected = report.link == "connected" or (connected and settings.link == "metered")
            if (report.running and report.status.listening is not None) or spent_s > _SETTLE_S:
                # The broker's problems come and go with each attempt to connect.
                codes = set(report.status.problem_codes or ()) - {"broker"}
                state = report.status.listening, connected, clock.read().synced, codes
                checker.tick(state, microphone_by_daemon(report.status) if report.running else None)
            if checker.checks:  # no sooner, since people leave at the first good pattern
                notes = [CheckResult("card", False, note) for note in read_boot_notes() + [_STUCK] * stuck]
                checks = checker.checks + notes
                failed = [check.name for check in checks if not check.passed]
                signal = led.choose_pattern(settings, report, failed, accepted)
                if (signal, checks, waiting) != written:
                    written = signal, checks, waiting
                    led.show(signal)
                    _write(boot, str(settings.sensor), signal, checks, waiting)
            time.sleep(1)


def _carry() -> bool:
    return subprocess.run(["systemctl", "start", "tinamou-results.service"]).returncode == 0


def _check(config: Path) -> list[CheckResult]:
    """As the daemon's user, so that it sees what the daemon sees."""
    command = ["/opt/tinamou/bin/tinamou", "check", "--json", "--config", str(config)]
    try:
        done = subprocess.run(
            command,
            user="tinamou",
            group="tinamou",
            extra_groups=["audio"],
            capture_output=True,
            timeout=_CHECK_S,
        )
        return msgspec.json.decode(done.stdout, type=_Checked).checks
    except (subprocess.TimeoutExpired, msgspec.DecodeError):
        return [
            CheckResult(
                "check", False, "The check hung or crashed. Plug the microphone in again, and reboot."
            )
        ]


def _write(boot: Path, sensor: str, signal: led.LedPattern, checks: list[CheckResult], waiting: int) -> None:
    lines = [
        f"{sensor}: {signal.value[0]}",
        f"Tinamou {version('tinamou')}, at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC by its own clock.",
        f"Files of results on this card that are not yet collected: {waiting}.",
        "",
        checks_as_text(checks),
        "",
    ]
    try:
        write_atomically(boot / STATUS_FILE, "\n".join(lines).encode())
    except OSError as fault:  # the LED goes on
        print(f"{boot / STATUS_FILE}: {fault.strerror}.", flush=True)
