"""``PiecewiseBinner``: where the bin edges go, which bin a value is in, and its ramps."""
