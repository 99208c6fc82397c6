"""The trainer. It knows no model."""
