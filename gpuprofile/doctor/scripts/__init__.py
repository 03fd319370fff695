"""Reads what a script does about devices, without running it."""
