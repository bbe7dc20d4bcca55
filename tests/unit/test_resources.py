import threading

import pytest

from matrix.lab.resources import ResourcePool
from tests.command import eventually


class Holder:
    """A holder asks for a reservation in a thread of its own, and keeps it until released."""

    def __init__(self, pool, request):
        self.admitted, self._released = threading.Event(), threading.Event()
        waiting = len(pool._waiting)
        self._thread = threading.Thread(target=self._hold, args=[request], daemon=True)
        self._thread.start()
        eventually(lambda: self.admitted.is_set() or queue_length(pool) > waiting, 30)

    def _hold(self, request):
        with request as self.reservation:
            self.admitted.set()
            self._released.wait()

    def release(self):
        assert self.admitted.wait(30)
        self._released.set()
        self._thread.join()


def queue_length(pool):
    # Under the pool's lock, whoever is in the queue has been refused for now.
    with pool._changed:
        return len(pool._waiting)


@pytest.fixture
def pool():
    return ResourcePool(ranks=4, memory=100)


def hold(pool, ranks, memory):
    return Holder(pool, pool.reserve(ranks, memory))


@pytest.mark.parametrize(
    ("ranks", "memory", "fits"), [(2, 50, True), (3, 50, False), (2, 51, False)]
)
def test_reservations_overlap_up_to_each_limit_and_no_further(pool, ranks, memory, fits):
    first, second = hold(pool, 2, 50), hold(pool, ranks, memory)
    assert second.admitted.is_set() == fits
    first.release()
    second.release()
    assert (first.reservation.shared, second.reservation.shared) == (fits, fits)


def test_the_limit_is_on_the_sum_of_all_reservations(pool):
    holders = [hold(pool, 1, 1) for _ in range(5)]
    assert [holder.admitted.is_set() for holder in holders] == [True, True, True, True, False]
    for holder in holders:
        holder.release()


@pytest.mark.parametrize(("ranks", "memory"), [(64, 1), (1, 1000)])
def test_a_reservation_larger_than_the_machine_has_it_to_itself(pool, ranks, memory):
    large, small = hold(pool, ranks, memory), hold(pool, 1, 1)
    assert (large.admitted.is_set(), small.admitted.is_set()) == (True, False)
    large.release()
    small.release()


def test_a_small_reservation_does_not_overtake_one_that_waits_to_be_alone(pool):
    first, alone, last = hold(pool, 1, 1), Holder(pool, pool.reserve_all()), hold(pool, 1, 1)
    assert (alone.admitted.is_set(), last.admitted.is_set()) == (False, False)
    for holder in (first, alone, last):
        holder.release()
    assert not alone.reservation.shared


def test_an_exception_gives_the_reservation_back(pool):
    with pytest.raises(KeyError), pool.reserve(4, 100):
        raise KeyError
    after = hold(pool, 4, 100)
    assert after.admitted.is_set()
    after.release()
