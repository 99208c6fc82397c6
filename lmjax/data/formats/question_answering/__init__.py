"""Readers of questions with their answers: SQuAD and Natural Questions."""
