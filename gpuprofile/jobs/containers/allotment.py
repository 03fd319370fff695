"""What one container is given, and how this machine's engines name it."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpuprofile.hardware import sysfs
from gpuprofile.hardware.cards import Card
from gpuprofile.hook import CUDA
from gpuprofile.hook.rules.strict import inside
from gpuprofile.hook.text import say
from gpuprofile.selection.situation import selector_for
from gpuprofile.system.files import listing, read, rooted

GIVEN = "NVIDIA_VISIBLE_DEVICES"  # NVIDIA's runtime reads it, also from the image
NOTHING = ("", "-1", "none", "void")
CDI_KIND = "nvidia.com/gpu"
CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
JETSON_CHIPS = ("Orin", "Thor", "Tegra", "Xavier")


class Allotment(NamedTuple):
    cards: Sequence[Card]  # none under cpu
    variables: Mapping[str, str]  # from the profile's `memory` and `env`

    @property
    def uuids(self) -> list[str]:
        return [str(card.uuid) for card in self.cards]

    @property
    def is_jetson(self) -> bool:
        """It has one GPU, and refuses to be asked for it by name."""
        return any(sysfs.is_jetson() or chip in card.title for card in self.cards for chip in JETSON_CHIPS)

    def narrowed(self, named: Collection[str], asker: str) -> "Allotment":
        """A container that names some of the chosen cards keeps to those. Any other gets them all."""
        named = [name for name in named if name not in ("all", *NOTHING)]
        found = [card for card in self.cards if {_number(card), card.uuid} & set(named)]
        if len(found) < len(set(named)):
            say(f"{asker} asks for card {','.join(named)}, and gets {selector_for(list(self.cards))} instead")
            return self
        return self._replace(cards=found or self.cards)

    def under(self, mask: str | None, asker: str) -> "Allotment":
        """A container's own mask is read inside the choice, so that two with different masks keep apart."""
        cards = {str(card.index if card.instance is None else card.uuid): card for card in self.cards}
        kept = inside(mask, ",".join(cards), ",".join(self.uuids))
        cards |= dict(zip(self.uuids, self.cards, strict=True))
        found = [cards[name] for name in map(str.strip, kept.split(",")) if name in cards]
        if mask not in (None, kept) and 0 < len(found) < len(self.cards):
            say(f"{asker} sets {CUDA}={mask}, and gets {selector_for(found)}")
        return self._replace(cards=found or self.cards)

    def by_cdi(self) -> tuple[list[str], bool]:
        """The cards' names in the Container Device Interface, and whether those may stand for other cards too."""
        known, numbers = _cdi_names(), [_number(card) for card in self.cards]
        if self.is_jetson or (self.cards and shows_every_card()):
            return [f"{CDI_KIND}=all"], not self.is_jetson
        if not known or known.issuperset(self.uuids):
            return [f"{CDI_KIND}={uuid}" for uuid in self.uuids], False
        # A number in the specification may date from when the cards were others.
        return [f"{CDI_KIND}={name}" for name in (numbers if known.issuperset(numbers) else ["all"])], True

    def overriding(self, theirs: Mapping[str, str], sees_others: bool) -> dict[str, str]:
        """The variables that keep a container to the cards, given those that it has. One that hides all stays."""
        # UUIDs break some libraries, so the mask has them only where numbers will not do.
        mask = self.uuids if sees_others else map(str, range(len(self.cards)))
        ours = {GIVEN: ",".join(self.uuids) or "void", CUDA: ",".join(mask) or "-1"}
        needed = {GIVEN: not self.cards, CUDA: sees_others}
        return {
            name: value
            for name, value in ours.items()
            if (theirs[name] not in NOTHING if name in theirs else needed[name]) and theirs.get(name) != value
        }


def shows_every_card() -> bool:
    return sys.platform == "win32" or sysfs.is_wsl()


def _number(card: Card) -> str:
    return str(card.index) if card.instance is None else f"{card.index}:{card.instance}"


def _cdi_names() -> set[str]:
    """Specifications from toolkit 1.14 and before have no UUIDs."""
    paths = [f"{folder}/{name}" for folder in map(rooted, CDI_FOLDERS) for name in listing(folder)]
    texts = [read(path, 1 << 22) or "" for path in paths if path.endswith((".yaml", ".json"))]
    name = re.compile(r"""\bname["']?: *["']?([\w:-]+)""")
    return {found for text in texts if CDI_KIND in text for found in name.findall(text)}
