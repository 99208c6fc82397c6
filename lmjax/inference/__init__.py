"""Loading, saving and running a trained model."""
