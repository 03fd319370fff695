"""What the hook adds to each start of Python. Every environment has a copy of the base interpreter to itself."""

import itertools
import shutil
import statistics

from benchmarks.turns import Row, in_turns, ratio, timed
from support.graphics import graphics_variables
from support.install import call, make_venv, site_of
from support.world import MASK, environ_in

WARM = (1.08, 1.04)
GUARDED = (1.10, None)
NO_LIMIT = (None, None)


def _pythons(world):
    """A bare venv's, that of one with our wheel and nothing else, and a folder five below a project file."""
    bare, hooked = (make_venv(world.root / name) / "bin/python" for name in ("bare00", "hooked"))
    world.installation.uv("install", "--python", hooked, "--compile-bytecode", world.installation.wheel)
    world.gp("set", "default", "gpu:0")
    world.gp("use", "gpu:1")
    deep = world.cwd / "a/b/c/d/e"
    deep.mkdir(parents=True)
    return bare, hooked, deep


def _with_an_empty_module(world):
    venv = make_venv(world.root / "empty0")
    (site_of(venv) / "nothing.py").touch()
    (site_of(venv) / "nothing.pth").write_text("import nothing\n")
    call(venv / "bin/python", "-m", "compileall", "-q", site_of(venv))
    return venv / "bin/python"


def _hooked_by_setup(world):
    """A venv of a base that is not the user's, and one that is made after its base was hooked."""
    systems, own = world.base(), world.base()
    world.write(site_of(systems.parents[1]).parent / "EXTERNALLY-MANAGED", "")
    copied = make_venv(world.root / "copied", systems)
    world.gp("setup", "--yes", "--python", copied, "--python", own)
    later = make_venv(world.root / "later0", own)
    assert (any(site_of(copied).iterdir()), any(site_of(later).iterdir())) == (True, False)
    return copied / "bin/python", later / "bin/python"


def _with_store(world, name, profiles=0):
    """An environment in which the user's store is another one."""
    text = "".join(f'[profiles.p{n}]\ndevice = "gpu:{n % 2}"\nmemory = "80%"\n\n' for n in range(profiles))
    world.write(world.root / name / "gpuprofile/config.toml", text)
    return world.env | {"XDG_CONFIG_HOME": str(world.root / name)}


def warm_start(world):
    bare, hooked, deep = _pythons(world)
    copied, later = _hooked_by_setup(world)
    overridden, strict = _with_store(world, "local"), _with_store(world, "strict")
    world.gp("use", "gpu:4090", "--local", env=overridden)
    world.gp("use", "--strict", env=strict)

    def inside(*command):
        return environ_in(world.run(*command, cwd=deep).stdout)

    def job(*words):
        return inside("gpuprofile", "run", *words, "--", "env", "-0")

    in_shell = inside("bash", "-c", 'eval "$(gpuprofile init bash)"; env -0')
    works = {
        "warm python -c pass": (hooked, world.env, WARM),
        "  in a Python hooked by setup": (copied, world.env, WARM),
        "  through a hooked base": (later, world.env, (1.05, 1.02)),
        "  in a hooked shell": (hooked, in_shell, WARM),
        "  with a local override": (hooked, overridden, WARM),
        "  with 100 profiles": (hooked, _with_store(world, "100", 100), WARM),
        "  with 1,000 profiles": (hooked, _with_store(world, "1000", 1000), NO_LIMIT),
        "  inside a job": (hooked, job("gpu:1"), GUARDED),
        "  under a stored strict": (hooked, strict, WARM),
    }
    for work, (python, env, _) in works.items():
        assert world.environ(python=python, env=env, cwd=deep)[MASK] == "1", work
    works["a .pth file that imports an empty module"] = (_with_an_empty_module(world), world.env, NO_LIMIT)
    contenders = {work: timed([python, "-c", "pass"], env, deep) for work, (python, env, _) in works.items()}
    contenders["bare"] = timed([bare, "-c", "pass"], world.env, deep)
    # These have peers of their own. A longer LD_LIBRARY_PATH slows a bare start too.
    graphics, no_site = world.env | graphics_variables(world), {"PYTHONUSERBASE": str(world.root / "nowhere")}
    contenders["bare with graphics"] = timed([bare, "-c", "pass"], graphics, deep)
    contenders["bare base"] = timed([world.base(), "-c", "pass"], world.env | no_site, deep)
    others = {
        "with Vulkan's and EGL's numbers / bare venv": (hooked, graphics, "bare with graphics"),
        "a Python installed later / with no user site": (world.base(), world.env, "bare base"),
        "  that has a hooked base too": (later.resolve(), world.env, "bare base"),
    }
    for work, (python, env, _) in others.items():
        assert world.environ(python=python, env=env, cwd=deep)[MASK] == "1", work
        contenders[work] = timed([python, "-c", "pass"], env, deep)
    times = in_turns(contenders, 2000)
    for work, (_, _, limits) in works.items():
        yield ratio(f"{work} / bare venv", times[work], times["bare"], *limits)
    for work, (_, _, peer) in others.items():
        yield ratio(work, times[work], times[peer], *WARM)


def cold_start(world):
    bare, hooked, deep = _pythons(world)
    start, edits = timed([hooked, "-c", "pass"], world.env, deep), itertools.count()

    def after_an_edit():
        world.project("gpu:1", more=f"# {next(edits)}")
        return start()

    def after_a_boot():
        shutil.rmtree(world.cache)
        return start()

    start()
    contenders = {
        "edit": after_an_edit,
        "boot": after_a_boot,
        "bare": timed([bare, "-c", "pass"], world.env, deep),
    }
    times = in_turns(contenders, 60)
    yield ratio("a cold start, with the cards remembered / bare venv", times["edit"], times["bare"], 7, 4)
    yield ratio("the first start after a boot / bare venv", times["boot"], times["bare"], 10, 6)


def memory(world):
    bare, hooked, deep = _pythons(world)
    code = "print([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmRSS')][0])"
    added = [
        int(world.python(code, python=hooked, cwd=deep).stdout)
        - int(world.python(code, python=bare, cwd=deep).stdout)
        for _ in range(51)
    ]
    yield Row("memory that the hook adds, in MB", statistics.median(added) * 1024 / 1e6, 0.5)
