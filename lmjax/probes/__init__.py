"""Questions put to a trained model: what it knows, and where."""
