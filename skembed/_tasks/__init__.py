"""What a network is trained to predict, and by which loss."""
