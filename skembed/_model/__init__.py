"""A fitted network without torch: column groups, layers, tasks, and the model that holds them."""
