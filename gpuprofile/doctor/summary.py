"""What was found, in a few labelled lines."""

from gpuprofile.doctor import tables
from gpuprofile.doctor.diagnosis import examined
from gpuprofile.doctor.facts import TITLES, Build, Facts
from gpuprofile.doctor.findings import lines
from gpuprofile.doctor.scene import all_cards
from gpuprofile.hardware.cards import Card
from gpuprofile.profiles.quantities import show_size
from gpuprofile.selection.situation import selector_for

_BACKENDS = {"cuda": "CUDA", "rocm": "ROCm", "xpu": "Intel GPUs", "cpu": "the CPU only"}


def summary(facts: Facts) -> list[tuple[str, str]]:
    models: dict[str, list[Card]] = {}
    for card in all_cards(facts):
        models.setdefault(_describe_card(card), []).append(card)
    rows = [("card", f"{selector_for(cards)}  {model}") for model, cards in models.items()]
    driver, setting, python = facts.driver, facts.setting, facts.python
    if driver.version:
        rows.append(
            ("driver", driver.version + (f", for CUDA {tables.dotted(driver.cuda)}" if driver.cuda else ""))
        )
    if setting.device:
        rows.append(("choice", ", by ".join(lines(setting.device, setting.origin))))
    rows.append(
        ("Python", ", ".join(lines(python.version and tables.dotted(python.version), python.executable)))
    )
    rows += [(TITLES[build.framework], _describe_build(tables.completed(build))) for build in examined(facts)]
    if not facts.builds:
        rows.append(
            ("framework", "this Python has no TensorFlow, PyTorch or JAX; --python PATH examines another")
        )
    if facts.script:
        rows.append(("script", facts.script.name))
    return rows


def _describe_card(card: Card) -> str:
    return ", ".join(
        lines(
            card.title,
            card.memory_total and show_size(card.memory_total),
            card.capability and f"capability {tables.dotted(card.capability)}",
            card.integrated and "integrated",
        )
    )


def _describe_build(build: Build) -> str:
    ran = build.probe and {"gpu": "ran on the GPU", "cpu": "ran on the CPU"}.get(build.probe.outcome)
    return ", ".join(
        lines(
            build.version or "version not known",
            build.backend and f"built for {_BACKENDS[build.backend]} {build.cuda or ''}".strip(),
            build.backend == "cuda" and not build.cuda and "whose version is not known",
            build.installed_cudnn and f"with cuDNN {build.installed_cudnn}",
            ran,
        )
    )
