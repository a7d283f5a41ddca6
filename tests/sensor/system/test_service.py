import socket
import subprocess
import sys

import pytest

from rigs.needs import missing
from tinamou.errors import TinamouError
from tinamou.system.service import SystemdNotifier


def test_notices_reach_systemd_and_a_status_cannot_forge_one(tmp_path, monkeypatch):
    try:
        import systemd.daemon  # noqa: F401
    except ImportError:
        missing("systemd-python")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "n"))
        manager.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "n"))
        service = SystemdNotifier()
        service.notify_ready()
        service.feed_watchdog()
        service.notify_status("heard\nWATCHDOG=trigger")
        service.notify_stopping()
        notices = [manager.recv(100) for _ in range(4)]
    assert notices == [b"READY=1", b"WATCHDOG=1", b"STATUS=heard WATCHDOG=trigger", b"STOPPING=1"]


def test_systemd_python_is_needed_only_under_a_unit(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "systemd.daemon", None)
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    SystemdNotifier().notify_ready()
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "n"))
    with pytest.raises(TinamouError, match=r'pip install "\.\[systemd\]"'):
        SystemdNotifier()


def test_the_log_stays_on_stderr_when_a_parent_had_the_journal_or_a_library_hides_stderr():
    script = """
import logging, os
from tinamou.system.service import set_up_logging
os.environ["JOURNAL_STREAM"] = "1:2"
set_up_logging()
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
logging.info("still here")
"""
    assert (
        "still here" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
