"""Distillation: trains small students on a teacher's outputs, and keeps the fastest one that is good enough.

A student is an encoder and a linear projection, which together learn to give the vectors that the teacher's head
reads, or an embedder's own vectors. The student then takes over the teacher's head. `run.py` has the steps of a run.

The held-out data has two halves. The "choosing" half is the validation set, by which a student is picked. The
"reporting" half is the test set, on which only the teacher and the picked student are scored.
"""
