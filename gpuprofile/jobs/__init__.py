"""Starts programs: run, batch, Slurm, containers and compare."""
