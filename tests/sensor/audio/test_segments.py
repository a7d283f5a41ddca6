import numpy as np

from tinamou.audio.segments import SEGMENT_SAMPLES, SegmentCutter


def test_a_part_of_a_segment_keeps_its_sound_while_later_segments_are_cut():
    cutter, kept = SegmentCutter(), {}
    for number in range(12):
        (samples,) = cutter.add(np.full(SEGMENT_SAMPLES, number, np.float32))
        if number % 3 == 0:
            kept[number] = samples[1000:].reshape(-1, 100)[::2].T
    assert {number: set(part.flat) for number, part in kept.items()} == {0: {0}, 3: {3}, 6: {6}, 9: {9}}
