"""Trains models of how well two texts match: embedders (`task=embedding`) and rerankers (`task=rerank`).

These tasks score a text against other texts, and not against a label of its own, so they are no `Task`. They share
the training loop, the batcher and the workdir with the other tasks. Start reading at `run.py`.
"""
