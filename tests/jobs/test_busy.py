"""What counts as foreign work on a card."""

import os

import pytest

from gpuprofile.hardware.cards import Card, Process
from gpuprofile.profiles.quantities import GIB, MIB
from gpuprofile.selection.busy import why_busy

NO_ONE = 1 << 23  # above any pid
IDLE = Card("nvidia", 0, memory_total=80 * GIB, memory_used=0, memory_reserved=480 * MIB, processes=())
DESKTOP = (Process(NO_ONE, 900 * MIB, graphics=True),)


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({}, None),
        ({"memory_used": 480 * MIB, "memory_reserved": None}, None),
        ({"memory_used": 520 * MIB}, "has 520 MiB in use"),
        ({"memory_used": GIB, "processes": DESKTOP, "utilization": 30}, None),
        ({"memory_used": 4 * GIB, "processes": DESKTOP}, "has 4 GiB in use"),
        ({"memory_used": GIB, "processes": (Process(NO_ONE, None, graphics=True),)}, None),
        ({"memory_used": 30 * GIB, "shares_host_memory": True}, None),
        ({"utilization": 50}, "is at 50% load"),
        ({"processes": (Process(NO_ONE, None),)}, f"is used by pid {NO_ONE}"),
        ({"compute_mode": "exclusive"}, None),
        ({"compute_mode": "prohibited"}, "is prohibited"),
        ({"lost": True}, "is lost"),
    ],
)
def test_only_foreign_work_makes_a_card_busy(facts, reason):
    assert why_busy(IDLE._replace(**facts)) == reason


def test_a_claimants_children_are_not_foreign_and_strangers_are():
    card = IDLE._replace(processes=(Process(os.getpid(), GIB),), memory_used=GIB, utilization=99)
    assert why_busy(card, claimants=[os.getppid()]) is None
    assert f"pid {os.getpid()}" in why_busy(card, claimants=[NO_ONE])
    assert why_busy(card._replace(compute_mode="exclusive"), claimants=[os.getpid()]) == "is in exclusive use"


def test_unknown_memory_never_passes_for_enough():
    assert why_busy(IDLE._replace(memory_used=None), min_free=GIB) == "does not report its memory"
