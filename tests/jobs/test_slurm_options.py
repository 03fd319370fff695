"""What `run --slurm` asks of srun, on a cluster with GPU types that the real rig lacks."""

import pytest


@pytest.mark.parametrize(
    ("words", "asked"),
    [
        ("gpu:A100 --slurm", "--gres=gpu:a100:1"),
        ("auto:2 --slurm --gres tmp:10G", "--gres tmp:10G --gres=gpu:2,tmp:10G"),
        ("auto --slurm -G 3", "-G 3"),
        ("auto --slurm --gres=none", "--gres=none"),
        ("--slurm -p main -c4 --pty auto", "-p main -c4 --pty --gres=gpu:1"),
        ("auto --slurm --timeout 2m", "--immediate=120 --gres=gpu:1"),
        ("auto --slurm --mem 4G --requeue --pool p", "--mem 4G --requeue --pool p --gres=gpu:1"),
        ("patient --slurm", "--immediate=3600 --gres=gpu:1"),
    ],
)
def test_the_request_is_added_to_the_users_own_options(world, words, asked):
    world.write(world.store, '[profiles.patient]\ndevice = "auto"\ntimeout = "1h"')
    world.write(world.bin / "srun", '#!/bin/sh\necho "$@"').chmod(0o755)
    world.write(world.bin / "sinfo", "#!/bin/sh\necho 'gpu:a10:2,gpu:a100:4(S:0-1)'; echo '(null)'").chmod(
        0o755
    )
    assert world.gp("run", *words.split(), "--", "train").stdout == f"{asked} train\n"


def test_without_slurm_nothing_runs(world):
    assert (
        "srun is not on PATH" in world.gp("run", "auto", "--slurm", "--", "touch", "ran", status=125).stderr
    )
    assert not (world.cwd / "ran").exists()
