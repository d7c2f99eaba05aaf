"""What only a fit with ``pretrained=`` needs. Such a fit is a refit, and that model its source."""
