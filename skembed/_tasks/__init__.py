"""The tasks: for each kind of target, its coding, its loss, and how outputs become predictions."""
