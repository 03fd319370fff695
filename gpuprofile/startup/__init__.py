"""The warm path: the state record, the rules of who wins, and the cached answer.

Every Python start pays for this module, and each further module would cost it 2%. So all that
a warm start needs is here, and nothing is imported that the interpreter has not loaded, not even
`__future__`. The package is copied under other names: it imports itself relatively, uses the
standard library alone, and runs on Python 3.7.
"""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Callable, Sequence

    from .shapes import Answer, Ask, Changes, Choice, Environ, File, Outcome, Owner, Plan, Question, Record

FORMAT = 1
STATE = "GPUPROFILE_STATE"
CUDA = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
MASKS = (CUDA, "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
PROJECT_FILE = ".gpuprofile.toml"
PIN_FILE = "gpuprofile.toml"
MAX_FILE = 1 << 20
UNTRUSTED = "belongs to another user"
if sys.platform == "win32":
    USER, READING = 0, os.O_BINARY
else:  # without O_NONBLOCK, opening a FIFO waits for a writer
    USER, READING = os.geteuid(), os.O_NONBLOCK | os.O_NOCTTY
SAFE = "0123456789,_.-/ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

# The variable that names a job, and one that shows that the job was given GPUs.
SCHEDULERS = (
    ("SLURM_JOB_ID", "SLURM_GPUS_ON_NODE"),
    ("PBS_JOBID", "PBS_GPUFILE"),
    ("LSB_JOBID", "CUDA_VISIBLE_DEVICES_ORIG"),
    ("SGE_JOB_SPOOL_DIR", "SGE_HGR_gpu"),
    ("_CONDOR_JOB_AD", "_CONDOR_AssignedGPUs"),
)

# Modules, between blanks: one string loads faster than a set of thirty.
FRAMEWORKS = (
    " tensorflow torch jax cupy numba onnxruntime paddle mxnet pycuda cuda.bindings cuda.core"
    " tensorrt cudf rmm warp taichi vllm llama_cpp ctranslate2 "
)
LAUNCHERS = (
    " ray dask_cuda accelerate deepspeed mpi4py multiprocessing.popen_fork multiprocessing.popen_forkserver"
    " multiprocessing.popen_spawn_posix multiprocessing.popen_spawn_win32"
    " joblib.externals.loky.backend.popen_loky_posix joblib.externals.loky.backend.popen_loky_win32 "
)


def read_record(text: "str | None") -> "Record":
    """The fields of `1:key=value:...`, where `+2f` stands for a byte. Anything else counts as absent."""
    if not text or text[:2] != "1:" or text.strip(SAFE + ":=+"):
        return {}
    record = {}
    try:
        for field in text[2:].split(":"):
            key, value = field.split("=")
            if "+" in value:
                head, *rest = value.encode().split(b"+")
                value = os.fsdecode(head + b"".join([bytes([int(p[:2], 16)]) + p[2:] for p in rest]))
            if "\0" in value or "+" in key or key[-1] == ".":
                return {}
            record[key] = value
    except (ValueError, IndexError):
        return {}
    return record


def write_record(record: "Record") -> "str | None":
    text = "1"
    for key, value in record.items():
        if value.strip(SAFE):
            value = "".join([chr(b) if chr(b) in SAFE else f"+{b:02x}" for b in os.fsencode(value)])
        text += f":{key}={value}"
    return text if record else None


def recorded(record: "Record") -> "Changes":
    """The variables that we set or removed."""
    ours: Changes = {}
    for key, value in record.items():
        kind, _, name = key.partition(".")
        if name and kind in ("set", "unset"):
            ours[name] = value if kind == "set" else None
    return ours


def find_job(environ: "Environ", record: "Record", ask: "Ask") -> "tuple[str, bool]":
    """The scheduler's job that this process is in, if any, and whether its masks came with it."""
    for variable, _ in SCHEDULERS:
        if variable in environ:
            from .schedulers import read_job

            return read_job(environ, record, ask)
    return "", False


def decide(
    environ: "Environ",
    ask: "Ask",
    request: "str | None" = None,
    holder: int = 0,
    alive: "Callable[[str], bool] | None" = None,
) -> "Outcome":
    """The six rules of docs/who-wins.md. `ask` resolves profiles; nothing else is read or changed.

    `holder` is the process that a request belongs to. Only a prompt passes `alive`.
    """
    record = read_record(environ.get(STATE))
    variable = environ.get("GPUPROFILE", "").strip()
    is_new = variable not in ("", record.get("variable"))
    job, allocated = find_job(environ, record, ask)
    same_job = job == record.get("job", "")
    held = "hold" in record and same_job and (alive is None or alive(record["hold"]))
    ours = recorded(record)

    # Rules 1 and 2: withdraw what is ours, and remember what someone has overridden.
    wanted: Changes = {}
    fields: Record = {}
    for name, value in ours.items():
        now = environ.get(name)
        if job and not same_job and name in MASKS and (now is None or (allocated and name != MASKS[1])):
            continue  # Rule 4: the scheduler wrote or removed this mask. It never touches HIP's.
        if now == value:
            wanted[name] = record.get("was." + name)
        elif now is not None:
            for key in ("set." + name, "unset." + name, "was." + name):
                if key in record:
                    fields[key] = record[key]
    foreign = {}
    overridden = False
    for name in MASKS:
        value = wanted[name] if name in wanted else environ.get(name)
        if value is not None:
            foreign[name] = value
            overridden = overridden or name not in wanted
    if overridden and ORDER in wanted:
        del wanted[ORDER]  # a launcher's numbers were counted in our order
        if request is None and not (held and is_new):
            fields["set." + ORDER] = environ.get(ORDER, "")
    order = wanted[ORDER] if ORDER in wanted else environ.get(ORDER)

    notes = []
    plan: Plan = {}
    choice = {"source": "none"}
    requested = request is not None or (held and is_new)
    if requested or not held:
        if requested:  # Rule 5
            bounds = {**foreign, "job": job, ORDER: order or ""}
            if held and "claims" in record:
                bounds["claims"] = fields["claims"] = record["claims"]
                bounds["claim"] = fields["claim"] = record.get("claim", "")
            answer = ask(("request", request or variable, bounds))
        else:
            # A Ray worker is given its mask later, counted in the mask that it starts with.
            decided = foreign or job or "RAY_RAYLET_PID" in environ
            answer = ask(("keys" if decided else "choose", variable, {}))
        for candidate in answer["plans"]:  # Rule 6
            if "require" in candidate["choice"]:
                choice["require"] = "1"
            if "problem" in candidate:
                notes.append(candidate["problem"])
            else:
                plan = candidate
                choice.update(plan["choice"])
                if "warning" in plan:
                    notes.append(plan["warning"])

    if held and not plan:  # Rule 3: the record is the plan, and stays as it is.
        choice.update({key[7:]: value for key, value in record.items() if key[:7] == "choice."})
        for name, value in ours.items():
            if not (overridden and name in (*MASKS, ORDER)) and (name in wanted or name not in environ):
                wanted[name] = value
        if overridden and choice["source"] != "scheduler":
            choice = _outranked(choice, "mask")
    else:
        masks = plan.get("masks", {})
        if ORDER in masks and order not in (None, masks[ORDER]):
            masks = plan["masks_by_uuid"]
        if requested:
            if masks:
                masks = {**dict.fromkeys(foreign), **masks}
            fields.update(plan.get("claim", {}))
            fields.update(hold_fields(choice, holder))
        elif foreign or job:
            if is_new and choice["source"] == "variable":
                winner = ", ".join([f"{n}={v!a}" for n, v in foreign.items()]) or "this scheduler job"
                notes.append(f"GPUPROFILE={variable!a} loses to {winner} (try: gpuprofile run)")
            no_gpu = job[:5] == "slurm" and not (foreign or allocated)
            device = choice.get("device", "unmanaged")
            masks = answer["cpu"] if no_gpu and device != "unmanaged" else {}
            choice = _outranked(choice, "scheduler" if allocated or not foreign else "mask")
            if masks:
                choice.update(device="cpu", instead_of=device)
        for name, value in {**plan.get("extras", {}), **masks}.items():
            before = wanted[name] if name in wanted else environ.get(name)
            if before is None or name in MASKS:  # a mask is here only if it may override
                for key in ("set." + name, "unset." + name, "was." + name):
                    fields.pop(key, None)
                wanted[name] = value
                fields[("unset." if value is None else "set.") + name] = value or ""
                if before is not None:
                    fields["was." + name] = before
        if variable:
            fields["variable"] = variable
        if job and fields:
            fields["job"] = job
        wanted[STATE] = write_record(fields)
    changes = {name: value for name, value in wanted.items() if environ.get(name) != value}
    return {"changes": changes, "choice": choice, "notes": notes}


def _outranked(choice: "Choice", source: str) -> "Choice":
    """A choice whose device something else decides. Its other keys still apply."""
    kept: Choice = {key: choice[key] for key in ("profile", "memory", "require") if key in choice}
    return {**kept, "source": source}


def hold_fields(choice: "Choice", holder: int) -> "Record":
    return {"hold": str(holder or os.getpid()), **{"choice." + key: value for key, value in choice.items()}}


def folders(environ: "Environ") -> "list[str]":
    """The folders of the system store, the user store and the cache, where platformdirs puts them."""
    if sys.platform == "win32":
        local = environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
        shared = environ.get("PROGRAMDATA") or r"C:\ProgramData"
        return [shared + r"\gpuprofile", local + r"\gpuprofile", local + r"\gpuprofile\Cache"]
    home = environ.get("HOME") or os.path.expanduser("~")
    usual = ("/etc/xdg", home + "/.config", home + "/.cache")
    if sys.platform == "darwin":
        usual = (
            "/Library/Application Support",
            home + "/Library/Application Support",
            home + "/Library/Caches",
        )
    found = []
    for name, default in zip(("XDG_CONFIG_DIRS", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), usual):
        given = environ.get(name, "").strip()
        if name == "XDG_CONFIG_DIRS":
            given = given.lstrip(":").partition(":")[0].strip()
        found.append((given.rstrip("/") if given[:1] == "/" else default) + "/gpuprofile")
    return found


def read_file(path: str, private: bool, limit: int = MAX_FILE) -> "bytes | str | None":
    """A file's bytes, the reason why they cannot be used, or None if there is no such file."""
    try:
        owner = os.lstat(path).st_uid
    except (OSError, ValueError):
        return None
    try:
        if owner != USER and (owner if private else os.stat(os.path.dirname(path)).st_mode & 2):
            return UNTRUSTED
        descriptor = os.open(path, READING)
        try:
            status = os.fstat(descriptor)
            if private and status.st_uid not in (USER, 0):
                return UNTRUSTED
            if status.st_mode >> 12 != 8:
                return "is not a regular file"
            return os.read(descriptor, status.st_size) if status.st_size <= limit else "is larger than 1 MiB"
        finally:
            os.close(descriptor)
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def project_files(script: str) -> "list[str]":
    """Where a project file could be, from the script's folder, or else the working folder, up."""
    try:
        folder = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
    except OSError:  # the working folder has been deleted
        return []
    parts = folder.rstrip(os.sep).split(os.sep)
    top = 3 if folder[:2] == "\\\\" else 0  # above a Windows share there is only the network
    return [os.sep.join([*parts[:depth], PROJECT_FILE]) for depth in range(len(parts), top, -1)]


def find_files(environ: "Environ", places: "list[str]", prefix: str = "", script: str = "") -> "list[File]":
    """The project file, the pin and the stores that exist here, highest first."""
    files: list[File] = []
    sep = os.sep
    content = None
    for origin in ("", script) if script[:1] not in ("", "-") else ("",):
        for path in project_files(origin) if content is None or content is UNTRUSTED else ():
            content = read_file(path, False)
            if content is not None:
                files.append(("project", path, content))
                if content is not UNTRUSTED:
                    break
    for root in (prefix, environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX")):
        path = f"{root}{sep}{PIN_FILE}"
        content = read_file(path, False) if root else None
        if content is not None:
            files.append(("environment", path, content))
            break
    for role, folder in (("user", places[1]), ("system", places[0])):
        path = folder + sep + "config.toml"
        content = read_file(path, True)
        if content is not None:
            files.append((role, path, content))
    return files


def host_name() -> str:
    return os.uname()[1] if sys.platform != "win32" else os.environ.get("COMPUTERNAME", "")


def boot_id() -> bytes:
    if sys.platform != "linux":
        import time

        return b"%d" % ((time.time() - time.monotonic()) // 600)
    try:
        descriptor = os.open("/proc/sys/kernel/random/boot_id", 0)
    except OSError:
        return b""
    text = os.read(descriptor, 36)
    os.close(descriptor)
    return text


def checksum(data: bytes) -> bytes:
    return (int.from_bytes(data, "big") % 1073741789).to_bytes(4, "big")


def read_entry(path: str, key: bytes) -> "Answer | None":
    """A cache entry is its whole key, a checksum and the answer: marshal must never see damaged bytes."""
    data = read_file(path, True, 8 * MAX_FILE)
    if not isinstance(data, bytes) or not data.startswith(key):
        return None
    body = data[len(key) + 4 :]
    if not body or checksum(body) != data[len(key) : len(key) + 4]:
        return None
    answer: Answer = marshal.loads(body)
    if "expires" in answer:
        import time

        if not 0 < answer["expires"] - time.time() <= 60:
            return None
    return answer if "boot" not in answer or answer["boot"] == boot_id() else None


class Hook:
    """Applies the choice to this process, then stands in `sys.meta_path` to see a framework arrive."""

    def __init__(self, owner: "Owner", prefix: str = "", script: str = "") -> None:
        self.owner = owner
        self.prefix = prefix
        self.script = script
        self.choice: Choice = {"source": "none"}
        self.files: list[File] = []
        self.done: set[str] = set()  # what the watcher has already seen to
        self.release: Callable[[], None] | None = None  # gives up this process's claim

    def ask(self, question: "Question") -> "Answer":
        installed = os.stat(self.owner[1])  # an upgrade rewrites this file
        places = folders(os.environ)
        self.files = files = find_files(os.environ, places, self.prefix, self.script)
        about = marshal.dumps((FORMAT, USER, host_name(), self.owner, question, [f[1] for f in files]), 2)
        name = checksum(about).hex()
        key = about + marshal.dumps((installed.st_mtime_ns, installed.st_ino, files), 2)
        if not files and not question[1]:
            return {"plans": []}
        answer = read_entry(places[2] + os.sep + name, key)
        if answer is None:
            known = set(sys.modules)
            try:
                from .cold import resolve

                answer = resolve(self.owner, question, files, name, key)
            finally:
                for module in set(sys.modules) - known:
                    del sys.modules[module]
        return answer

    def apply(self, outcome: "Outcome") -> None:
        self.choice = outcome["choice"]
        for name, value in outcome["changes"].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for note in outcome["notes"]:
            say(note)

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        word = f" {name} "
        if word in FRAMEWORKS or word in LAUNCHERS:
            from .watcher import watch

            return watch(self, name, path, target)
        return None


def say(message: str) -> None:
    try:
        sys.stderr.write(f"gpuprofile: {message}\n")
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):  # stderr is closed, or None under pythonw
        pass


def start(python: str = "", launcher: str = __file__) -> None:
    """Called by the `.pth` file: twice in a virtual environment, and once more for each other copy."""
    if hasattr(sys, "_gpuprofile") or os.environ.get("GPUPROFILE_DISABLE"):
        return
    try:
        script = program = getattr(sys, "argv", [""])[0]
        if script == "-m" and hasattr(sys, "orig_argv"):
            program = sys.orig_argv[-len(sys.argv)]
        ours = ("gpuprofile", "-mgpuprofile", "gpuprofile.exe", "gpuprofile-script.py")
        if program.rpartition(os.sep)[2] in ours or (python and not os.access(launcher, 0)):
            return  # our own commands apply the rules themselves; a leftover copy does nothing
        hook = vars(sys)["_gpuprofile"] = Hook((python, launcher), sys.prefix, script)
        hook.apply(decide(os.environ, hook.ask))
        sys.meta_path.insert(0, hook)
    except Exception as error:
        say(f"no device was chosen: {error!a} (try: gpuprofile doctor)")
