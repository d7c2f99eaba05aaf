"""The series of a table that has dates, and the level of the target in each over time."""
