"""Whether the stored choice can be read, and whether it reaches the examined Python."""

from collections.abc import Iterator

from gpuprofile.doctor.advice.commands import unset_variable, word
from gpuprofile.doctor.facts import DISABLE, Facts
from gpuprofile.doctor.findings import Finding, Remedy, lines


def files(facts: Facts) -> Iterator[Finding]:
    for problem in facts.setting.problems:
        if problem.kind == "unread":
            remedy = Remedy(problem.hint) if problem.hint else None
            yield Finding("profile-broken", problem.message, lines(f"in {problem.origin}"), remedy, "note")
        elif problem.kind != "card":
            skipped = problem.kind == "skipped"
            yield Finding(
                "profile-broken",
                problem.message,
                lines(problem.origin and f"in {problem.origin}", skipped and "so that choice is skipped"),
                Remedy(f"mend it (try: {problem.hint})" if problem.hint else "mend it, or remove it"),
                "error" if skipped else "warning",
                blocks=False,
            )


def hook(facts: Facts) -> Iterator[Finding]:
    setting, python = facts.setting, facts.python
    choice = setting.device or "the stored profile"
    if facts.process or not setting.needs_hook or (python.hooked and not setting.disabled):
        return
    message = f"{python.executable} has no hook, so it will not get {choice}"
    remedy = Remedy("hook it", f"gpuprofile setup --python {word(python.executable, facts.host)}")
    if setting.disabled:
        message = f"{DISABLE} turns the hooks off, so {python.executable} will not get {choice}"
        remedy = Remedy("unset it", unset_variable(DISABLE, facts.host))
    elif not python.can_be_hooked:
        remedy = Remedy("this version cannot be hooked, so hook the shell that starts it", "gpuprofile setup")
    evidence = lines(setting.chosen_by, setting.disabled and not python.hooked and "nor is it hooked")
    yield Finding("hook-missing", message, evidence, remedy, "warning")
