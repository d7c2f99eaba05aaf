"""``TemporalFeaturizer``, and the steps before it: masking far dates and rounding times."""
