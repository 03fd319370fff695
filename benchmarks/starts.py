"""What the hook adds to each start of Python."""

import statistics

from benchmarks.turns import Row, in_turns, ratio, timed
from support.install import call, make_venv, site_of
from support.world import MASK, environ_in


def _pythons(world):
    """A bare venv, one whose .pth file imports an empty module, and one with our wheel and nothing else."""
    bare, empty, hooked = (make_venv(world.root / name) for name in ("bare00", "empty0", "hooked"))
    (site_of(empty) / "nothing.py").touch()
    (site_of(empty) / "nothing.pth").write_text("import nothing\n")
    call(empty / "bin/python", "-m", "compileall", "-q", site_of(empty))
    world.installation.uv(
        "install", "--python", hooked / "bin/python", "--compile-bytecode", world.installation.wheel
    )
    world.gp("set", "default", "gpu:0")
    world.gp("use", "gpu:1")
    deep = world.cwd / "a/b/c/d/e"
    deep.mkdir(parents=True)
    assert world.environ(python=hooked / "bin/python", cwd=deep)[MASK] == "1"
    return bare / "bin/python", empty / "bin/python", hooked / "bin/python", deep


def _environ_of(world, cwd, *command):
    environ = environ_in(world.run(*command, cwd=cwd).stdout)
    assert environ[MASK] == "1"
    return environ


def warm_start(world):
    bare, empty, hooked, deep = _pythons(world)
    copied = make_venv(world.root / "copied")
    world.gp("setup", "--yes", "--python", copied)
    environs = {}
    for count in (100, 1000):
        profiles = "".join(
            f'[profiles.p{n}]\ndevice = "gpu:{n % 2}"\nmemory = "80%"\n\n' for n in range(count)
        )
        world.write(world.root / f"{count}/gpuprofile/config.toml", profiles)
        home = {"XDG_CONFIG_HOME": str(world.root / str(count))}
        environs[count] = world.env | home
    in_shell = _environ_of(world, deep, "bash", "-c", 'eval "$(gpuprofile init bash)"; cd .; env -0')
    in_job = _environ_of(world, deep, "gpuprofile", "run", "gpu:1", "--", "env", "-0")
    contenders = {
        "bare": (bare, world.env),
        "a .pth file that imports an empty module": (empty, world.env),
        "warm python -c pass": (hooked, world.env),
        "  in a Python hooked by setup": (copied / "bin/python", world.env),
        "  in a hooked shell": (hooked, in_shell),
        "  with 100 profiles": (hooked, environs[100]),
        "  with 1,000 profiles": (hooked, environs[1000]),
        "  inside a job that holds its cards": (hooked, in_job),
    }
    times = in_turns(
        {name: timed([python, "-c", "pass"], env, deep) for name, (python, env) in contenders.items()}, 1000
    )
    for name in list(contenders)[1:]:
        limits = () if any(word in name for word in ("empty", "1,000", "job")) else (1.07, 1.03)
        yield ratio(f"{name} / bare venv", times[name], times["bare"], *limits)


def memory(world):
    bare, _, hooked, deep = _pythons(world)
    code = "print([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmRSS')][0])"
    added = [
        int(world.python(code, python=hooked, cwd=deep).stdout)
        - int(world.python(code, python=bare, cwd=deep).stdout)
        for _ in range(51)
    ]
    yield Row("memory that the hook adds, in MB", statistics.median(added) * 1024 / 1e6, 0.5)
