"""The board's temperature, power, free disk space and serial number. A reading that it lacks is None."""

import hashlib
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from tinamou.system.files import read_number, read_text


@dataclass(frozen=True)
class BoardHealth:
    disk_free_mb: int | None
    temperature_c: float | None
    under_voltage: bool | None  # the kernel clears it every 2 s, so a caller that asks often sees more dips


def read_health(state_dir: Path, root: Path = Path("/")) -> BoardHealth:
    return BoardHealth(disk_free_mb(state_dir), _temperature_c(root), under_voltage(root))


def disk_free_mb(folder: Path) -> int | None:
    """The free space on the disk that holds `folder`, which need not exist yet."""
    for place in (folder, *folder.absolute().parents):
        try:
            return shutil.disk_usage(place).free // 1_000_000
        except OSError:
            continue
    return None


def board_serial(root: Path = Path("/")) -> str:
    """A Pi's serial number, which a cloned card does not copy. Other machines get one from their id."""
    serial = read_text(root / "sys/firmware/devicetree/base/serial-number") or ""
    if serial.isalnum() and serial.strip("0"):
        return serial.lower()
    # Hashed, because the serial ends up in topics and a machine id is meant to stay private.
    machine = read_text(root / "etc/machine-id") or socket.gethostname()
    return hashlib.sha256(f"tinamou {machine}".encode()).hexdigest()[:16]


def board_id(root: Path = Path("/")) -> str:
    """Eight hex digits that tell two boards apart in messages, without giving away the serial number."""
    return hashlib.sha256(f"tinamou board {board_serial(root)}".encode()).hexdigest()[:8]


def _temperature_c(root: Path) -> float | None:
    millidegrees = read_number(root / "sys/class/thermal/thermal_zone0/temp")
    return None if millidegrees is None else round(millidegrees / 1000, 1)


def under_voltage(root: Path = Path("/")) -> bool | None:
    for device in root.glob("sys/class/hwmon/hwmon*"):
        if read_text(device / "name") == "rpi_volt":
            alarm = read_number(device / "in0_lcrit_alarm")
            return None if alarm is None else bool(alarm)
    return None
