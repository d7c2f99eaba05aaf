"""One network, without torch: its column groups, layers, backbone and task."""
