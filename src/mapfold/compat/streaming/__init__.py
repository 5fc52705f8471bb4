"""`mapfold streaming`: a Hadoop Streaming command line as a dataset."""
