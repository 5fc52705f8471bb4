"""What is timed: user functions, and plans written once against mapfold's API."""
