"""Reads the machine: one module a vendor, and plain records out."""
