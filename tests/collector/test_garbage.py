import asyncio
import gc
import sys
import weakref

import pytest

from collector.server.garbage import Sweeper, sweep_when_due


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def garbage():
    """A reference that dies at the next search."""
    gc.disable()
    yield weakref.ref(Cycle())
    gc.enable()


def objects(share_of_heap):
    return [object() for _ in range(int(sys.getallocatedblocks() * share_of_heap))]


def test_cycles_are_freed_once_the_heap_has_grown_and_not_for_objects_that_came_and_went(garbage):
    sweeper = Sweeper(0)
    for second in range(5):
        passing = objects(0.1)
        sweeper.tick(second)
        del passing
    assert garbage()

    _lasting = objects(0.3)
    sweeper.tick(5)
    assert not garbage()


def test_growth_is_counted_from_the_smallest_heap_since_the_last_search(garbage):
    peak = objects(0.5)
    sweeper = Sweeper(0)
    del peak
    sweeper.tick(1)

    _lasting = objects(0.3)
    sweeper.tick(2)
    assert not garbage()


def test_cycles_are_freed_in_the_end_even_if_the_heap_does_not_grow(garbage):
    Sweeper(0).tick(3600)
    assert not garbage()


def test_python_starts_no_search_of_the_whole_heap_meanwhile():
    def searches_in_churn():
        before = gc.get_stats()[2]["collections"]
        _survivors = [[] for _ in range(max(10**6, len(gc.get_objects())))]
        return gc.get_stats()[2]["collections"] - before

    async def beside_the_sweeper():
        sweeping = asyncio.create_task(sweep_when_due())
        await asyncio.sleep(0)
        count = searches_in_churn()
        sweeping.cancel()
        return count

    assert asyncio.run(beside_the_sweeper()) == 0
    assert searches_in_churn() > 0
