"""What a worker does with one attempt: it calls the user's functions, and keeps track of where they are."""
