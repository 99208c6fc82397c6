"""The kinds of teacher. Each says how its texts are read, what a student learns of them, and how that is saved."""
