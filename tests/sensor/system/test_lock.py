import fcntl
import sys
from types import SimpleNamespace

import pytest

from tinamou.errors import TinamouError
from tinamou.system import lock


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_a_folder_has_one_holder_at_a_time_also_after_it_is_made_anew(tmp_path, monkeypatch, platform):
    """Windows itself is not tried: flock stands in for its call."""
    msvcrt = SimpleNamespace(LK_NBLCK=fcntl.LOCK_EX | fcntl.LOCK_NB, locking=lambda *of: fcntl.flock(*of[:2]))
    monkeypatch.setitem(sys.modules, "msvcrt", msvcrt)
    monkeypatch.setattr(lock, "sys", SimpleNamespace(platform=platform))
    folder = tmp_path / "state"
    assert not lock.is_in_use(folder)
    (holder := lock.FolderLock(folder)).claim()
    folder.rename(tmp_path / "moved")
    holder.claim()
    assert lock.is_in_use(folder)
    with pytest.raises(TinamouError, match="in use"):
        lock.FolderLock(folder).claim()
    holder.release()
    assert not lock.is_in_use(folder)
