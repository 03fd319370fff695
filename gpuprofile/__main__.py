"""`python -m gpuprofile`."""

from gpuprofile.cli.main import main

main()
