"""The master: a pure state machine that decides what runs where. Events in, commands out."""

from mapfold.scheduler.master import Scheduler

__all__ = ["Scheduler"]
