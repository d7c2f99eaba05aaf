"""Trains the head, in torch: its batches, optimiser and loop. Start with ``Trainer.step``."""
