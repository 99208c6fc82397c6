"""The `Task` protocol, and the code that several tasks share."""
