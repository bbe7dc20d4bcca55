"""What an impaired cable does to frames."""

import random
from collections import Counter

import pytest

from matrix.core.protocol.cluster import Impairment
from matrix.runner.nodes.guests import ImpairedCable, delays_for_a_frame

LOSSY = Impairment(delay=0, lost=0.02, duplicated=0.02, late=0.05)
LAST = 30


def test_each_fate_has_its_share():
    dice = random.Random(1)
    fates = Counter(tuple(delays_for_a_frame(LOSSY, dice)) for _ in range(50_000))
    shares = {fate: count / 50_000 for fate, count in fates.items()}
    wanted = {(): 0.02, (0, 0): 0.02, (0.015,): 0.048, (0,): 0.912}
    assert shares == pytest.approx(wanted, abs=0.003)


def test_the_same_frames_go_astray_in_each_run():
    cable = ImpairedCable(Impairment(delay=0, lost=0.2, duplicated=0.2, late=0))
    near, far = cable.ends
    far.settimeout(30)

    def arrivals():
        cable.reseed()
        # With this seed the last frame arrives once, so nothing is in flight afterwards.
        for number in range(LAST + 1):
            near.send(bytes([number]))
        arrived = [far.recv(1)[0]]
        while arrived[-1] != LAST:
            arrived.append(far.recv(1)[0])
        return arrived

    first = arrivals()
    assert len(first) > len(set(first))
    assert len(set(first)) <= LAST
    assert arrivals() == first
