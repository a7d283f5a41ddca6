"""`tinamou-tools card --image`, on a small image. `image_check.py` boots a whole one."""

import lzma
import subprocess

import pytest

from rigs.imager import CMDLINE, CONFIG
from rigs.needs import program
from tinamou.errors import TinamouError

SETTINGS = "models: europe20\nrtc: ds3231\nwifi: {name: Hut, password: '12345678', country: BR}\n"
START = 2048 * 512


def mtools(name, image, *arguments, **options):
    command = [program(name), "-i", f"{image}@@{START}", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    image = tmp_path_factory.mktemp("stock") / "stock.img"
    with image.open("wb") as file:
        file.seek(12 * 2**20 - 4)
        file.write(b"root")
    subprocess.run([program("sfdisk"), "-q", image], input=b"2048,16384,c\n18432,,83\n", check=True)
    subprocess.run([program("mkfs.vfat"), "--offset=2048", image, "8192"], check=True, capture_output=True)
    mtools("mcopy", image, "-", "::cmdline.txt", input=CMDLINE)
    mtools("mcopy", image, "-", "::config.txt", input=CONFIG)
    return image


def test_a_download_becomes_a_ready_image_with_a_sound_boot_partition(card, stock, tmp_path):
    (packed := tmp_path / "lite.img.xz").write_bytes(lzma.compress(stock.read_bytes(), preset=0))
    for _ in range(2):
        card("--image", packed, "--output", out := tmp_path / "ready.img", settings=SETTINGS)
    assert {"::/tinamou/kit.tar", "::/tinamou/models/europe20/model.tflite"} <= set(
        mtools("mdir", out, "-/b").split()
    )
    assert {"cfg80211.ieee80211_regdom=BR", "rootwait"} <= set(mtools("mtype", out, "::cmdline.txt").split())
    assert "12345678" in mtools("mtype", out, "::tinamou.yaml")
    before, after = stock.read_bytes(), out.read_bytes()
    assert (after[:START], after[START + 2**23 :]) == (before[:START], before[START + 2**23 :])
    (tmp_path / "fat").write_bytes(after[START : START + 2**23])
    subprocess.run([program("fsck.vfat"), "-n", tmp_path / "fat"], check=True)
    assert out.stat().st_mode & 0o077 == 0


def test_nothing_but_an_unused_image_of_its_own_is_ever_replaced(card, stock, tmp_path):
    card("--image", stock, "--output", used := tmp_path / "used.img", settings=SETTINGS)
    mtools("mmd", used, "::tinamou/results")
    mtools("mcopy", used, "-", "::tinamou/results/oak.scores", input="a month")
    (notes := tmp_path / "notes.txt").write_text("mine")
    for out in (used, notes, stock):
        before = out.read_bytes()
        with pytest.raises(TinamouError, match="may hold results"):
            card("--image", stock, "--output", out, settings=SETTINGS)
        assert out.read_bytes() == before
    with pytest.raises(TinamouError, match="has run"):
        card("--image", used, "--output", tmp_path / "clone.img", settings=SETTINGS)


@pytest.mark.parametrize(
    ("name", "length", "words"),
    [("a.img", 100, "not a Raspberry Pi"), ("a.img", 2**21, "cut short"), ("a.xz", 900, "damaged")],
)
def test_a_bad_download_leaves_no_image(card, stock, tmp_path, name, length, words):
    data = stock.read_bytes()
    (tmp_path / name).write_bytes((lzma.compress(data, preset=0) if "xz" in name else data)[:length])
    with pytest.raises(TinamouError, match=words):
        card("--image", tmp_path / name, "--output", tmp_path / "out/ready.img", settings=SETTINGS)
    assert not list((tmp_path / "out").iterdir())
