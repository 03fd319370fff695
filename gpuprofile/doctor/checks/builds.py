"""The installed framework: whole, built for a GPU, and built for this card and this driver."""

from collections.abc import Iterator, Sequence

from gpuprofile.doctor import tables
from gpuprofile.doctor.advice import releases
from gpuprofile.doctor.advice.commands import in_turn, pip_install, pip_uninstall
from gpuprofile.doctor.facts import TITLES, VENDOR_OF, VENDORS, Build, Facts
from gpuprofile.doctor.findings import USE_CPU, Finding, Remedy, lines, not_known
from gpuprofile.doctor.scene import Scene, named
from gpuprofile.doctor.tables import Numbers, dotted, major_of, numbers
from gpuprofile.hardware.cards import Card

# `tensorflow` is an empty shell that pulls these in on some systems.
_TENSORFLOW_DELIVERIES = {"tensorflow-intel", "tensorflow-cpu-aws", "tensorflow-macos"}
_TENSORFLOW_LISTS_FROM = (3, 5)
_TRY_IT = "gpuprofile doctor --probe tries it"


def _capability(scene: Scene) -> Numbers | None:
    return next((card.capability for card in scene.visible), None)


def _installed(build: Build) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(build.own_distributions.items()))


def install(scene: Scene, build: Build) -> Iterator[Finding]:
    facts, own = scene.facts, build.own_distributions
    installed = _installed(build)
    if build.absent:
        evidence = lines(f"missing: {', '.join(build.absent)}", installed and f"installed: {installed}")
        remedy = Remedy("install it again", _reinstall(scene, build, build.version))
        yield Finding("install-broken", f"{build.title} is only half installed", evidence, remedy)
    elif build.framework == "tensorflow" and _share_a_folder(build):
        version = own.get("tensorflow-gpu", build.version)
        yield Finding(
            "install-broken",
            "several TensorFlow distributions have written into one folder",
            lines(
                f"installed: {installed}", build.backend == "cpu" and "the files on disk are the CPU build's"
            ),
            Remedy("uninstall them all, then install only the GPU one", _reinstall(scene, build, version)),
            blocks=build.backend != "cuda",
        )
    elif build.framework == "jax" and (why := _jax_parts_differ(build)):
        remedy = Remedy("install them together", _reinstall(scene, build, own.get("jax")))
        yield Finding("install-broken", why, (f"installed: {installed}",), remedy)
    cudnns = sorted(name for name in build.distributions if name.startswith("nvidia-cudnn"))
    if len(cudnns) > 1 and build.backend == "cuda":
        wanted = f"nvidia-cudnn-cu{major_of(build.cuda)}"
        pinned = f"{wanted}=={build.distributions[wanted]}" if wanted in cudnns else wanted
        yield Finding(
            "install-broken",
            f"{' and '.join(cudnns)} overwrite each other, so {build.title} may get the wrong cuDNN",
            remedy=Remedy(
                "keep one CUDA version to an environment",
                in_turn(facts.host, pip_uninstall(facts, *cudnns), pip_install(facts, pinned)),
            ),
            severity="warning",
        )


def _share_a_folder(build: Build) -> bool:
    own = build.own_distributions
    rivals = set(own) - _TENSORFLOW_DELIVERIES
    return len(set(map(numbers, own.values()))) > 1 or (len(rivals) > 1 and build.backend == "cpu")


def _jax_parts_differ(build: Build) -> str | None:
    parts = {name: numbers(version) for name, version in build.own_distributions.items()}
    jax, jaxlib = parts.get("jax"), parts.get("jaxlib")
    if not (jax and jaxlib):
        return None
    if jaxlib < numbers(build.oldest_jaxlib) or jaxlib[:3] > jax[:3]:
        return f"jax {dotted(jax)} does not work with jaxlib {dotted(jaxlib)}"
    for name, version in parts.items():
        if name.startswith(f"jax-cuda{build.cuda}-") and version[:3] != jaxlib[:3]:
            return f"{name} is {dotted(version)} and jaxlib {dotted(jaxlib)}, so JAX does not use the plugin"
    return None


def _reinstall(scene: Scene, build: Build, version: str | None) -> str:
    if build.from_conda:
        return (
            f"conda install --force-reinstall {'pytorch' if build.framework == 'torch' else build.framework}"
        )
    on_windows = scene.facts.host.system == "windows" and not tables.has_gpu_on_windows(
        build.framework, version
    )
    if scene.vendor != "nvidia" or on_windows:
        wanted = [f"{name}=={version}" for name, version in list(build.own_distributions.items())[:1]]
    else:
        wanted = releases.requirements(build.framework, version, build.cuda)
    return releases.replace(scene.facts, build, wanted or [build.framework])


def windows(scene: Scene, build: Build) -> Iterator[Finding]:
    facts = scene.facts
    if facts.host.system != "windows" or build.backend != "cpu":
        return
    if tables.has_gpu_on_windows(build.framework, build.version):
        return
    capability = _capability(scene)
    remedy = Remedy("move to WSL 2, where it does", "wsl --install")
    if capability and capability < tables.OLDEST_CAPABILITY:
        remedy = Remedy("this card is too old for it under WSL as well, so use the CPU", USE_CPU)
    elif capability and (offer := releases.runnable(facts, build.framework, capability)):
        advice, command = releases.install(facts, build, offer, capability)
        remedy = Remedy(f"move to WSL 2 (wsl --install), or {advice}", command)
    why = "it has no CUDA build there"
    if build.framework == "tensorflow":
        why = f"{tables.LAST_TENSORFLOW_ON_WINDOWS} was the last release that did"
    yield Finding("windows-unsupported", f"{build.title} uses no GPU on native Windows", (why,), remedy)


def beyond_help(scene: Scene) -> Iterator[Finding]:
    """Cards that no framework ever ran on, whatever is installed."""
    cards, oldest = scene.visible, tables.OLDEST_CAPABILITY
    if cards and all(card.capability and card.capability < oldest for card in scene.seen_under({})):
        yield Finding(
            "gpu-too-old",
            f"{named(cards[0])} is too old for every framework",
            (
                _capability_line(cards[0]),
                f"no release of TensorFlow, PyTorch, JAX or cuDNN ever ran below {dotted(oldest)}",
            ),
            Remedy("no other version or setting can help, so use the CPU", USE_CPU),
        )


def _capability_line(card: Card) -> str:
    capability = card.capability or ()
    return f"its compute capability is {dotted(capability)} ({tables.family_of(capability).name})"


def code_of(facts: Facts, build: Build) -> tuple[str, ...]:
    """The wheel's own list beats the table's."""
    release = tables.release_of(build) if facts.host.processor == "x86_64" else None
    return build.architectures or (release.code if release else ())


def unfit(facts: Facts, build: Build, card: Card) -> Finding | None:
    """Why a CUDA build cannot use this card, or can only after a wait."""
    capability, code = card.capability, code_of(facts, build)
    if not capability:
        return None
    support = tables.support(code, build.cuda, capability)
    built_for = f"the build has code for {' '.join(code)}" if code else None
    evidence = lines(_capability_line(card), built_for, build.cuda and f"it is built for CUDA {build.cuda}")
    if support == "too-old":
        remedy = releases.better_build(facts, build, capability)
        listed = "it may still list the card, but its first operation fails"
        return Finding(
            "gpu-too-old", f"{named(card)} is too old for {build.title}", (*evidence, listed), remedy
        )
    if support == "too-new":
        first = releases.first_with_code(build.framework, capability)
        evidence += lines(first and f"the first build with code for it is {first}")
        remedy = releases.better_build(facts, build, capability)
        return Finding("gpu-too-new", f"{named(card)} is too new for {build.title}", evidence, remedy)
    if tables.cudnn_drops(cudnn := build.installed_cudnn, capability):
        return Finding(
            "gpu-too-old",
            f"{named(card)} is too old for the cuDNN {cudnn} that {build.title} loads",
            (evidence[0], f"cuDNN dropped such cards in {tables.FIRST_NARROW_CUDNN}"),
            releases.better_build(facts, build, capability)
            if tables.cudnn_drops(build.cudnn, capability)
            else Remedy("install an earlier cuDNN", pip_install(facts, releases.older_cudnn(build.cuda))),
        )
    if support == "ptx":
        message = (
            f"{build.title} has no machine code for {named(card)}, so its first start compiles for minutes"
        )
        offer = releases.runnable(facts, build.framework, capability)
        native = offer and tables.fit(offer.release.code, capability) == "runs"
        newer = releases.better_build(facts, build, capability) if native else None
        return Finding("gpu-too-new", message, evidence, newer, "warning")
    return None


def capability(scene: Scene, build: Build) -> Iterator[Finding]:
    """A program runs on its first card, so a misfit further down is only a warning."""
    facts, cards = scene.facts, scene.visible
    if build.backend != "cuda" or scene.vendor != "nvidia":
        return
    if build.framework == "tensorflow":
        cards = [card for card in cards if (card.capability or (9,)) >= _TENSORFLOW_LISTS_FROM] or cards
    for card in one_of_each(cards):
        if found := unfit(facts, build, card):
            fitting = (c for c in scene.seen_under({}) if not ((f := unfit(facts, build, c)) and f.is_error))
            if found.is_error and (good := next(fitting, None)):
                found = found._replace(remedy=_use(good))
            yield found if card == cards[0] else found._replace(severity="warning")
    if not scene.has_run_on_gpu and cards and not (code_of(facts, build) and cards[0].capability):
        yield not_known(f"whether {build.title} has code for {named(cards[0])} is not known; {_TRY_IT}")


def _use(card: Card) -> Remedy:
    return Remedy(f"use {named(card)}", f"gpuprofile set default {card.label}")


def one_of_each(cards: Sequence[Card]) -> list[Card]:
    """The first card of each compute capability."""
    firsts: dict[Numbers | None, Card] = {}
    for card in cards:
        firsts.setdefault(card.capability, card)
    return list(firsts.values())


def gpu_support(scene: Scene, build: Build) -> Iterator[Finding]:
    facts, built_for, cards = scene.facts, VENDOR_OF.get(build.backend), scene.visible
    if scene.has_run_on_gpu or not cards or built_for == scene.vendor == "nvidia":
        return
    if build.backend is None or built_for == scene.vendor:
        yield not_known(f"whether {build.title} can use {named(cards[0])} is not known; {_TRY_IT}")
        return
    if scene.vendor == "nvidia":
        remedy = releases.better_build(facts, build, cards[0].capability)
    else:
        remedy = releases.other_vendors_build(facts, build, scene.vendor)
    if suited := next((card for card in facts.cards if card.vendor == built_for and card.usable), None):
        remedy = _use(suited)
    if remedy.command == USE_CPU:
        message = f"{named(cards[0])} is too old for every GPU build of {TITLES[build.framework]}"
        yield Finding("gpu-too-old", message, (_capability_line(cards[0]),), remedy)
        return
    installed = _installed(build)
    yield Finding(
        "cpu-build",
        f"{build.title} is built for {VENDORS[built_for]} cards only"
        if built_for
        else f"{build.title} is built without GPU support",
        lines(
            installed and f"installed: {installed}",
            build.framework == "jax" and not built_for and "there is no GPU plugin beside jaxlib",
            f"the card is {named(cards[0])}",
        ),
        remedy,
    )


def driver_version(scene: Scene, build: Build) -> Iterator[Finding]:
    facts, capability = scene.facts, _capability(scene)
    if build.backend != "cuda" or scene.vendor != "nvidia" or scene.has_run_on_gpu:
        return
    floor = tables.driver_floor(build.cuda, facts.host.has_windows_driver)
    if not (floor and numbers(facts.driver.version)):
        yield not_known(f"whether this driver is new enough for {build.title} is not known; {_TRY_IT}")
        return
    needed = releases.driver_needed(facts, code_of(facts, build), build.cuda, capability)
    if needed is None:
        return
    why = f"it is built for CUDA {build.cuda}, which needs driver {needed} or later"
    if needed != floor:
        why += " to compile its code for this card"
    where = " in Windows" if facts.host.wsl else " on the host" if facts.host.container else ""
    remedy = Remedy(f"upgrade the driver{where} to {needed} or later")
    if capability and (offer := releases.runnable(facts, build.framework, capability)):
        advice, command = releases.install(facts, build, offer, capability)
        remedy = Remedy(f"{remedy.advice}, or {advice}", command)
    yield Finding(
        "driver-too-old", f"driver {facts.driver.version} is too old for {build.title}", (why,), remedy
    )
