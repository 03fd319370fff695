"""Speed, measured in turns with a peer. Start with run.py."""
