"""The sources of a choice, highest first: what each is called, and how it is taken back."""

from typing import NamedTuple


class Rank(NamedTuple):
    """The texts may hold {path}, {folder}, {profile}, {masks}, {mask_names} and {variable}."""

    origin: str  # in an error, or in doctor's findings
    chosen_by: str
    clear: str = ""
    names_profile: bool = False  # `chosen_by` is followed by the profile's name, if there is one


RANKS = {
    "run": Rank("gpuprofile run", "gpuprofile run", names_profile=True),
    "mask": Rank("", "{masks}, which gpuprofile did not set", "unset {mask_names}"),
    "scheduler": Rank("the scheduler", "the scheduler, for this job"),
    "variable": Rank("GPUPROFILE", "GPUPROFILE={variable}", "unset GPUPROFILE", names_profile=True),
    "local": Rank(
        "{path}", "your local override, in {path}", "gpuprofile use --local --clear", names_profile=True
    ),
    "project": Rank("{path}", "{path}", "gpuprofile use --clear, in {folder}", names_profile=True),
    "environment": Rank("{path}", "{path}", "gpuprofile use --env --clear", names_profile=True),
    "user": Rank("{path}", "profile {profile} in {path}", "gpuprofile remove default"),
    "system": Rank("{path}", "profile {profile} in {path}"),
    "none": Rank("", "nothing"),
}


def rank_of(source: str) -> Rank:
    """A held choice may come from a later version, with a source that this one does not know."""
    return RANKS.get(source, RANKS["run"])


def outranks(source: str, other: str) -> bool:
    order = list(RANKS.values())
    return order.index(rank_of(source)) < order.index(rank_of(other))
