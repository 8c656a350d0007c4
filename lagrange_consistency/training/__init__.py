"""Models, the training loop and saved models."""
