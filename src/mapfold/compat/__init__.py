"""Hadoop Streaming command lines and mrjob scripts, turned into ordinary datasets.

Both move lines in blocks (see `tasks.blocks`). The modules that the driver imports load no NumPy.
"""
