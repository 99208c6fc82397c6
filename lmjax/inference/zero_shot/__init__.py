"""Classification without examples, from the names or the descriptions of the labels."""
