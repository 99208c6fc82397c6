"""From an encoder and labelled examples to a model that answers a task."""
