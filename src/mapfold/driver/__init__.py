"""Plans a job, runs the loop of events and commands, and commits the result."""
