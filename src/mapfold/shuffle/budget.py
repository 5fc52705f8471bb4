"""How a worker's share of `memory` is spent. The shuffle's large buffers take their sizes from here."""

from mapfold.settings import MB

_IDLE_WORKER = 64 * MB  # Python, NumPy, Arrow, a block of input and the objects made from it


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
        self.group = max(min(spare // 24, 16 * MB), 256)  # the heaviest group that a reducer gets as a tuple
