"""``PowerZScore``, and the other scalers that the ``scaler`` parameter offers."""
