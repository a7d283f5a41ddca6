"""The systemd rig as a machine to install on: its root can be written, and lasts from one boot to the next.

Each `with` block is a boot that ends in a kill. Writes go to an overlay, and its network is its own.
"""

import platform
import re
import shutil
import subprocess

from rigs.downloads import cached
from rigs.needs import program
from rigs.systemd import Systemd, cached_root
from tinamou.model.bundle import file_sha256
from tinamou_tools.card import kit

WRITABLE_ROOT = """
mount -t overlay -o "lowerdir=$ROOT,upperdir=$WORK/written,workdir=$WORK/overlay" overlay "$WORK/root"
cd "$WORK/root"
if [ -d "$WORK/bootfs" ]; then mkdir -p boot/firmware; mount --bind "$WORK/bootfs" boot/firmware; fi
"""


def native_kit(out):
    """This checkout's kit for the rig's own system. Only the downloads are cached."""
    program("mmdebstrap")
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    architecture = subprocess.check_output([program("dpkg"), "--print-architecture"], text=True).strip()
    name = f"kit-{suite}-{file_sha256(kit.REQUIREMENTS)[:8]}"
    kit.pack_kit(cached(name, lambda folder: kit.fetch_packages(folder, suite, architecture)), out)
    return out


class Machine(Systemd):
    """`files` holds the writes to its root. `boot`, once made, is /boot/firmware. `led` is a stand-in."""

    mount_root = WRITABLE_ROOT

    def __init__(self, folder, shared=None):
        self._root, self._folder, self._shared = cached_root(), folder / "machine", shared or {}
        self.files, self.boot = self._folder / "written", self._folder / "bootfs"
        self.etc, self.led = self.files / "etc", self._folder / "class/leds/ACT"
        for one in (self._folder / "root", self._folder / "overlay", self.etc, self.led):
            one.mkdir(parents=True)
        self.write("machine-id", "1" * 32)
        self.write("systemd/journald.conf", "[Journal]\nReadKMsg=no\nAudit=\nStorage=volatile\n")
        self.write("systemd/system/rig.target", "[Unit]\nWants=systemd-journald.service dbus.service\n")
        self.write("systemd/system/multi-user.target.d/rig.conf", "[Unit]\nWants=rig.target\n")
        for enabled in self._root.glob("etc/systemd/system/*.wants/*"):
            (self.etc / "systemd/system" / enabled.name).unlink(missing_ok=True)
            (self.etc / "systemd/system" / enabled.name).symlink_to("/dev/null")

    @property
    def cmdline(self):
        """In a container, systemd takes its arguments for the kernel's command line."""
        words = (self.boot / "cmdline.txt").read_text().split() if self.boot.exists() else []
        return " ".join(word for word in words if word.startswith("systemd."))

    def __enter__(self):
        shutil.rmtree(self.led)
        self.led.mkdir()
        (self.led / "trigger").write_text("none timer heartbeat [mmc0]\n")
        return super().__enter__()

    @property
    def blinking(self):
        return [(self.led / name).read_text().strip() for name in ("trigger", "delay_on", "delay_off")]

    def run_imagers_first_boot(self):
        """Bookworm's initramfs mends the paths, and systemd runs Imager's script and then reboots."""
        cmdline, script = self.boot / "cmdline.txt", self.boot / "firstrun.sh"
        cmdline.write_text(cmdline.read_text().replace("/boot/", "/boot/firmware/"))
        body = re.split(r"(?m)^rm.*firstrun\.sh$", script.read_text())[0]
        ending = "rm /boot/firmware/firstrun.sh\nsed -i 's| systemd\\.[^ ]*||g' /boot/firmware/cmdline.txt\n"
        script.write_text(body + ending)
        self._has_booted = lambda: self._process.poll() is not None
        with self:
            del self._has_booted
