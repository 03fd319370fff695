"""The parts of a command line that an option parser cannot tell apart."""

from gpuprofile.errors import GpuProfileError


class UsageError(GpuProfileError):
    """The command line makes no sense."""

    status = 2


def split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our own words, and the user's command after `--`."""
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:at], arguments[at + 1 :]


def _slurm_wants_value(option: str) -> bool:
    switches = (
        " -E -H -I -K -O -Q -W -X -Z -k -l -s -u -v --contiguous --exact --exclusive --get-user-env --hold"
        " --ignore-pbs --immediate --kill-on-bad-exit --label --multi-prog --nice --no-kill --no-requeue"
        " --overcommit --overlap --oversubscribe --preserve-env --propagate --pty --quiet --quit-on-interrupt"
        " --reboot --requeue --spread-job --test-only --unbuffered --use-min-nodes --verbose --wait --x11 "
    )
    has_value = "=" in option or (not option.startswith("--") and len(option) > 2)
    return not has_value and f" {option} " not in switches


def split_slurm_options(
    words: list[str], own: dict[str, bool], positionals: int
) -> tuple[list[str], list[str]]:
    """Our own words, and those for Slurm: with `--slurm`, every option that is not in `own`.

    `own` says of each of our options whether it takes a value.
    """
    if "--slurm" not in words:
        return words, []
    ours: list[str] = []
    theirs: list[str] = []
    value_follows = theirs_follows = False
    for word in words:
        is_option = word.startswith("-") and word not in ("-", "-1")
        is_ours = word.partition("=")[0] in own if is_option else positionals > 0 and not theirs_follows
        theirs_follows = is_option and not (value_follows or is_ours) and _slurm_wants_value(word)
        if value_follows or is_ours:
            ours.append(word)
            positionals -= not (is_option or value_follows)
            value_follows = not value_follows and own.get(word, False)
        else:
            theirs.append(word)
    return ours, theirs


def spell_out_cpu(words: list[str]) -> list[str]:
    """The selector `-1` would be taken for an option."""
    before = ["", *words]
    takes_value = (
        "--memory",
        "--timeout",
        "--jobs-per-gpu",
        "--max-gpus",
        "--runs",
        "--warmup",
        "--min-free",
    )
    return [
        "cpu" if word == "-1" and before[at] not in takes_value else word for at, word in enumerate(words)
    ]
