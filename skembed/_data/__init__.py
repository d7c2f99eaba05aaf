"""Training rows as chunks, in memory or on Dask, and which of them validate."""
