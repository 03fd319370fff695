"""What the commands that change the choice take. Completing a word reads this, so their work is imported later."""

from typing import Any

from gpuprofile.cli.parameters import (
    CLEAR,
    DEVICE_WORDS,
    FORCE,
    HOST_PATTERN,
    UNSET,
    argument,
    flag,
    key_options,
    repeated,
    takes,
)

NAME = argument("name", "The profile's name.", "profiles")
SYSTEM = flag("--system", "In the store for all users.")


@takes(
    NAME,
    DEVICE_WORDS,
    *key_options(),
    repeated("--env", "NAME=VALUE", "A variable to export."),
    UNSET,
    HOST_PATTERN,
    SYSTEM,
    FORCE,
)
def set_profile(**given: Any) -> None:
    """Store a profile. The one named default is in force wherever nothing else chooses."""
    from gpuprofile.cli import storing

    storing.set_profile(**given)


@takes(
    DEVICE_WORDS,
    flag("--local", "For you alone, over the project's file. git sees no change."),
    flag("--env", "Pin and hook the active conda or virtual environment."),
    CLEAR,
    *key_options(),
    UNSET,
    FORCE,
)
def use(**given: Any) -> None:
    """Choose a device for this folder and those below it."""
    from gpuprofile.cli import using

    using.use(**given)


@takes(DEVICE_WORDS, CLEAR)
def shell(**given: Any) -> None:
    """Choose a device for this shell only."""
    from gpuprofile.cli import storing

    storing.shell(**given)


@takes(NAME, HOST_PATTERN, SYSTEM)
def remove(**given: Any) -> None:
    """Remove a stored profile."""
    from gpuprofile.cli import storing

    storing.remove(**given)
