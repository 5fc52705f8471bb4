"""How a worker's share of `memory` is spent. The shuffle's large buffers take their sizes from here."""

import math

from mapfold.settings import MB

_IDLE_WORKER = 64 * MB  # Python, NumPy, Arrow, a block of input and the objects made from it
_WORST_EXPANSION = 128  # an empty set is 2 bytes in a pickle, and 224 in a list


class Budget:
    def __init__(self, memory: int) -> None:
        spare = max(memory - _IDLE_WORKER, memory // 4)
        # Sorting takes up to three times the weight of what is sorted. Past the caps, larger is no faster.
        self.spill = min(spare // 4, 104 * MB)
        self.merge = min(spare // 5, 48 * MB)
        self.waiting = spare // 4  # for the merge to hold a block of each spill
        self.block = max(min(self.merge // 160, MB // 2), 256)
        # Values are several times larger as Python objects than in columns.
        self.objects = max(min(spare // 32, MB), 256)
        self.group = max(min(spare // 24, 16 * MB), 256)  # the heaviest group that is all objects at once
        self.piece = max(self.objects // 8, 256)  # of a heavier group
        # A pickle counts as this many times its size, so that at worst a group takes a third of the room.
        self.expansion = min(math.ceil(3 * _WORST_EXPANSION * self.group / max(spare, 1)), 16)
        # While user code yields, resident memory may grow by `swell` before the engine takes the records.
        self.swell = min(max(memory // 16, 8 * MB), 128 * MB)
        # The size of those records is sampled so often that any of a megabyte each fit in between.
        self.records_per_check = max(spare * 3 // (4 * MB), 16)
