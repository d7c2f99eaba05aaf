"""The fitted model: a network and a linear model for each fold, and how they are blended."""
