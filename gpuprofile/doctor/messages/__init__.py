"""Starts from what a program has printed: finds the known messages, and lets the facts choose the cause."""
