"""Reads the machine, the environment and the installed frameworks into facts. Nothing is judged here."""
