"""Plain records of the machine. What is not known is None, so that it never passes for idle."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from gpuprofile.hook import checksum

DriverState = Literal[
    "works", "missing", "not-loaded", "mismatch", "denied", "hangs", "crashes", "fails", "unasked"
]
CUDA_ALONE = "the NVIDIA driver has no NVML library, so the use of its cards is not known"
IDENTITY = ("index", "name", "uuid", "pci", "memory_total", "instance", "split", "lost", "denied", "display")


class Process(NamedTuple):
    """A process on a card. `graphics` is true for a part of the desktop, as against a job."""

    pid: int
    memory: int | None = None
    graphics: bool = False


class Card(NamedTuple):
    """A whole card or a MIG instance. Memory is in bytes, and `memory_used` leaves out the driver's reserve."""

    vendor: str
    index: int  # type: ignore[assignment]  # nvidia-smi's number, or the vendor's own
    name: str | None = None
    uuid: str | None = None
    pci: str | None = None
    memory_total: int | None = None
    memory_used: int | None = None
    memory_reserved: int | None = None
    utilization: int | None = None
    processes: tuple[Process, ...] | None = None
    capability: tuple[int, int] | None = None
    compute_mode: str | None = None  # default, exclusive or prohibited
    instance: int | None = None  # for a MIG instance, its number within card `index`
    split: bool = False  # in MIG mode, so that only its instances can be used
    lost: bool = False
    denied: bool = False  # its device files cannot be opened
    integrated: bool = False
    shares_host_memory: bool = False
    tiles: int = 1
    display: bool | None = None  # whether it drives a screen

    @property
    def label(self) -> str:
        """The selector for this card alone."""
        if self.instance is not None:
            return f"mig:{self.index}.{self.instance}"
        return f"{'gpu' if self.vendor == 'nvidia' else self.vendor}:{self.index}"

    @property
    def key(self) -> str:
        """What its claims are named for."""
        return re.sub("[^A-Za-z0-9-]", "-", self.uuid or f"{self.vendor}-{self.pci or self.label}")

    @property
    def title(self) -> str:
        return self.name or ("lost card" if self.lost else "unknown card")

    @property
    def usable(self) -> bool:
        return not (self.lost or self.denied or self.split)

    @property
    def computing(self) -> list[Process]:
        """The listed processes, but for the desktop's."""
        return [process for process in self.processes or () if not process.graphics]

    @property
    def memory_free(self) -> int | None:
        if self.memory_total is None or self.memory_used is None:
            return None
        return self.memory_total - self.memory_used - (self.memory_reserved or 0)


class Driver(NamedTuple):
    """NVIDIA's driver, as NVML finds it."""

    state: DriverState
    version: str | None = None
    cuda: tuple[int, int] | None = None  # the highest CUDA that it supports
    code: int | None = None  # NVML's error
    detail: str = ""

    @property
    def trouble(self) -> str:
        if self.state == "missing" and self.detail == CUDA_ALONE:
            return CUDA_ALONE
        return {
            "missing": "no NVIDIA driver is installed",
            "not-loaded": "the NVIDIA driver is not loaded",
            "mismatch": "the NVIDIA libraries and kernel module differ in version",
            "denied": "you may not open the NVIDIA device files",
            "hangs": f"the NVIDIA driver gave {self.detail}",
            "crashes": "the NVIDIA driver crashed when it was asked",
        }.get(self.state, f"the NVIDIA driver failed: {self.detail}")


class Inventory(NamedTuple):
    """Every card, each split one followed by its instances."""

    cards: tuple[Card, ...]
    driver: Driver
    nvidia_on_bus: bool = False
    fastest_first: Callable[[], list[str]] = list  # asks CUDA for the PCI addresses in its default order

    def of(self, vendor: str) -> list[Card]:
        return [card for card in self.cards if card.vendor == vendor]

    def has(self, vendor: str) -> bool:
        """Whether the vendor's cards are here, or may be, behind a driver that does not answer."""
        hidden = self.nvidia_on_bus or self.driver.state not in ("works", "missing", "unasked")
        return bool(self.of(vendor)) or (vendor == "nvidia" and hidden)

    @property
    def main_vendor(self) -> str:
        """Whose cards `gpu:` means. An integrated GPU is never preferred."""
        if self.has("nvidia"):
            return "nvidia"
        others = sorted(self.cards, key=lambda card: (card.integrated, card.vendor))
        return others[0].vendor if others else "nvidia"

    @property
    def identity(self) -> dict[str, object]:
        """What a selector's meaning can rest on, and so not the cards' use."""
        return {
            "driver": self.driver._asdict(),
            "cards": [{field: getattr(card, field) for field in IDENTITY} for card in self.of("nvidia")],
            "others": [card.key for card in self.cards if card.vendor != "nvidia"],
        }

    @property
    def stamp(self) -> str:
        return checksum(ascii(self.identity).encode()).hex()
