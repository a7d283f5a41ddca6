import pytest

from tinamou.audio.microphone import InputDevice, MicrophoneError, MicrophoneSettings, choose_devices

HAT = InputDevice(0, "snd_rpi_googlevoicehat: voicehat-hifi-0 (hw:0,0)", 2, 48_000)
USB = InputDevice(1, "USB PnP Sound Device: Audio (hw:1,0)", 1, 44_100)
MOTH = InputDevice(2, "384kHz AudioMoth USB Microphone: Audio (hw:2,0)", 1, 384_000)
SYSDEFAULT = InputDevice(3, "sysdefault", 128, 48_000)
DEFAULT = InputDevice(4, "default", 128, 48_000, default=True)


def test_auto_prefers_usb_then_any_card_then_the_default():
    assert choose_devices([DEFAULT, HAT, USB], "auto")[0] == USB
    assert choose_devices([DEFAULT, HAT], "Auto")[0] == HAT
    assert choose_devices([SYSDEFAULT, DEFAULT], "auto")[0] == DEFAULT


@pytest.mark.parametrize("name", ["pnp  sound", "USB PnP Sound Device: Audio (hw:7,0)"])
def test_a_name_finds_the_microphone_whatever_its_number(name):
    assert choose_devices([HAT, MOTH, USB], name) == [USB]


def test_a_whole_name_beats_a_part():
    assert choose_devices([SYSDEFAULT, DEFAULT], "default") == [DEFAULT]


@pytest.mark.parametrize("name", ["Rode", "USB"])
def test_an_absent_or_ambiguous_name_lists_the_choices_and_takes_none(name):
    with pytest.raises(MicrophoneError, match="one of: 'USB PnP Sound Device: Audio', '384kHz"):
        choose_devices([USB, MOTH], name)


@pytest.mark.parametrize("device", ["1", "hw:1,0", "plughw:1", " "])
def test_a_card_number_is_refused(device):
    with pytest.raises(ValueError, match="card numbers change"):
        MicrophoneSettings(device=device)
