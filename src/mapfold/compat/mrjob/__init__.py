"""`mapfold mrjob`: the API that an mrjob script imports, and what runs such a job as a dataset."""
