"""Every view of a job, each made from its event log: progress, a summary, a report and a live page."""

from mapfold.report.watcher import Watcher, watch

__all__ = ["Watcher", "watch"]
