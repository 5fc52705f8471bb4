"""The programs that run a job, one an engine. Each is started as a process of its own."""
