"""What doctor collects: plain records, in which None means "not known".

`--save` writes these under their field names, so they are a released format: add fields, with
defaults, and neither rename nor remove one. The file is one JSON object, of which only `format`,
`version`, `host` and `driver` are needed, so a machine can be described by hand:

    {"format": "gpuprofile-doctor", "version": 1, "host": {"system": "windows"},
     "driver": {"state": "works", "version": "537.13"},
     "cards": [{"vendor": "nvidia", "index": 0, "name": "RTX 4060", "capability": [8, 9]}],
     "builds": [{"framework": "torch", "version": "2.6.0+cpu", "backend": "cpu"}]}
"""

from typing import Literal, NamedTuple

from gpuprofile.doctor.catalog import KnownPackage, package
from gpuprofile.hardware.cards import Card, Driver

System = Literal["linux", "windows", "macos"]
Framework = str  # a GPU package's import name
Backend = Literal["cuda", "rocm", "xpu", "metal", "directml", "opencl", "other", "cpu"]
Manager = Literal["pip", "uv", "poetry", "pixi", "conda"]

DISABLE = "GPUPROFILE_DISABLE"
JAX_PLATFORMS = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
ALLOCATORS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "TF_GPU_ALLOCATOR")
NOT_STORED = ("run", "mask", "scheduler")  # the sources of a choice that is given to one program
TITLES = {name: package(name).title for name in ("tensorflow", "torch", "jax")}  # the frameworks proper
VENDORS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
VENDOR_OF: dict[Backend | None, str] = {"cuda": "nvidia", "rocm": "amd", "xpu": "intel"}


class BusCard(NamedTuple):
    vendor: str
    pci: str | None = None
    driver: str | None = None  # the kernel driver that is bound to it
    name: str | None = None
    device_id: str | None = None  # such as 0x6604


class DeviceFile(NamedTuple):
    path: str
    mode: int = 0o666
    group: str = "root"
    opens: bool = True


class Library(NamedTuple):
    """A file that is wanted, and the copy that would be loaded."""

    name: str
    path: str | None = None
    version: str | None = None
    elsewhere: str | None = None  # a copy in a folder that is not searched
    others: tuple[str, ...] = ()  # the same library under another version's name
    links_to: str | None = None  # the toolkit's stub, if the path is a link to that


class Host(NamedTuple):
    system: System = "linux"
    processor: str = "x86_64"  # on a Mac the chip's, even under Rosetta
    distribution: str = ""  # ID and ID_LIKE of os-release
    kernel: str = ""
    wsl: int = 0
    container: str | None = None
    bus: tuple[BusCard, ...] | None = None
    device_files: tuple[DeviceFile, ...] = ()
    module_version: str | None = None  # of NVIDIA's kernel module, if it is loaded
    module_is_open: bool = False
    module_kernels: tuple[str, ...] = ()  # the kernels that have the module on disk
    secure_boot: bool | None = None
    libcuda: tuple[Library, ...] = ()  # every copy, the one that is loaded first
    nvml: tuple[Library, ...] = ()
    wsl_has_cuda: bool = False  # the Windows driver has put its library into WSL
    rocm_has_dxg: bool = False  # librocdxg is installed, through which any ROCm runtime works under WSL
    macos: str | None = None
    powershell: bool = False  # on Windows, commands are for PowerShell rather than cmd

    @property
    def has_windows_driver(self) -> bool:
        return self.system == "windows" or bool(self.wsl)


class CudaDevice(NamedTuple):
    name: str
    pci: str
    multiprocessors: int | None = None
    capability: tuple[int, int] | None = None
    lacks: tuple[str, ...] = ()  # of hardware.cuda.FEATURES


class Cuda(NamedTuple):
    """CUDA's start with no mask, and its devices in its default order."""

    state: Literal["answers", "missing", "hangs", "crashes", "unasked"] = "unasked"
    code: int | None = None  # cuInit's
    detail: str = ""
    devices: tuple[CudaDevice, ...] = ()
    aborts_when_hidden: bool = False  # it kills a program whose mask leaves no card

    @property
    def works(self) -> bool:
        return self.code == 0 and bool(self.devices)


class CardUser(NamedTuple):
    """A process on a card that has no room."""

    pid: int
    program: str | None = None
    same_user: bool = False
    same_job: bool = False


class Problem(NamedTuple):
    """Something wrong in a store, a pin, a project file or GPUPROFILE."""

    # It names no card; it is skipped; it is in no choice's way; it is in a place that is never read.
    kind: Literal["card", "skipped", "unused", "unread"]
    message: str
    origin: str | None = None
    hint: str | None = None
    source: str | None = None


class Setting(NamedTuple):
    """The choice in force, and the variables that a program starts with."""

    source: str = "none"
    device: str | None = None
    origin: str | None = None
    instead_of: str | None = None  # what was chosen before a job without a GPU made it cpu
    variables: dict[str, str] = {}  # noqa: RUF012  # never changed
    ours: tuple[str, ...] = ()  # the variables that gpuprofile set
    shell_has_mask: bool = False
    in_job: bool = False
    shares_cards: bool = False
    stored: str | None = None  # the highest choice that the one in force beats
    stored_origin: str | None = None
    needs_hook: bool = False
    problems: tuple[Problem, ...] = ()
    disabled: bool = False  # GPUPROFILE_DISABLE is set
    strict: bool = False
    confines: bool = False  # a script's masks and devices are read inside the choice
    memory: str | None = None

    @property
    def chosen_by(self) -> str | None:
        return self.origin and f"chosen by {self.origin}"


class Python(NamedTuple):
    executable: str = "python"
    version: tuple[int, int] | None = None
    hooked: bool = True
    installer: Literal["pip", "uv"] = "pip"
    can_be_hooked: bool = True
    manager: Manager | None = None  # of the project that the environment belongs to; pip if there is none
    chosen_as: str = ""  # why this one is examined, if it is not the one on PATH
    kernel: str | None = None  # the kernel.json that starts it
    terminals: str | None = None  # the Python outside the notebook, if that is another
    versions: dict[str, str] = {}  # noqa: RUF012  # of the libraries that a step's `until` is about
    listed: tuple[str, ...] = ()  # the project's own requirements
    manager_version: str | None = None


class Probe(NamedTuple):
    outcome: Literal["gpu", "cpu", "imports", "fails", "hangs", "crashes"]
    stage: str = "import"  # how far it came
    devices: tuple[str, ...] = ()
    detail: tuple[str, ...] = ()


class BaseBuild(NamedTuple):
    """The installed framework that a package extends."""

    framework: Framework
    version: str | None = None  # None if it is not installed
    backend: Backend | None = None
    cuda: str | None = None


class Build(NamedTuple):
    """An installed GPU package or a native program, as its files describe it."""

    framework: Framework
    version: str | None = None
    folder: str = ""
    distributions: dict[str, str] = {}  # noqa: RUF012  # name to version; never changed
    backend: Backend | None = None
    cuda: str | None = None
    cudnn: str | None = None  # the oldest that it accepts
    architectures: tuple[str, ...] = ()  # sm_86 is machine code, compute_90 is PTX
    from_conda: bool = False
    absent: tuple[str, ...] = ()  # files of a whole install that are not there
    oldest_jaxlib: str | None = None
    libraries: tuple[Library, ...] = ()
    absent_compilers: tuple[str, ...] = ()
    probe: Probe | None = None
    rocm: str | None = None
    own_hsa: str | None = None  # the ROCm runtime that it carries
    plugins: dict[str, str] = {}  # noqa: RUF012  # name to version; never changed
    built_on: BaseBuild | None = None
    built_against: str | None = None  # that framework's version, if it names one
    unresolved: tuple[str, ...] = ()  # a binary, and the first symbol or file of PyTorch's that it lacks
    variants: tuple[str, ...] = ()  # the CUDA versions that it has a binary for, if none is the wanted one
    glibcs: tuple[str, ...] = ()  # the one that it needs and this system's, if that is older
    toolkit: str | None = None  # the CUDA whose PTX it hands to the driver
    overwritten: bool = False  # another distribution's files have replaced the GPU build's
    optional: bool = False  # it is not seen to need its GPU part
    idle: tuple[str, ...] = ()  # parts that cannot load, beside others that can
    damaged: tuple[str, ...] = ()  # binaries that could not be read
    for_intel_macs: bool = False
    overreaching: str | None = None  # the part that its row says fails on later cards
    lacks_runtime: bool = False  # it seeks a libcudart itself, and will find none
    is_native: bool = False
    parts: tuple[str, ...] = ()  # a native program's GPU plug-ins, with what each is built for
    engine: str | None = None  # the package whose native library it computes with

    @property
    def row(self) -> KnownPackage:
        return KnownPackage(self.framework) if self.is_native else package(self.framework)

    @property
    def is_framework(self) -> bool:
        return self.framework in TITLES and not self.is_native

    @property
    def title(self) -> str:
        return f"{self.row.title} {self.version or ''}".strip()

    @property
    def own_distributions(self) -> dict[str, str]:
        return {name: each for name, each in self.distributions.items() if not name.startswith("nvidia-")}

    @property
    def has_pip_libraries(self) -> bool:
        return self.own_distributions != self.distributions

    @property
    def finds_libraries(self) -> bool:
        return all(library.path for library in self.libraries)

    @property
    def installed_cudnn(self) -> str | None:
        """The version that would be loaded."""
        library = self.library("cudnn")
        return library.version if library else None

    def library(self, part: str) -> Library | None:
        return next((library for library in self.libraries if part in library.name), None)


class Step(NamedTuple):
    """One thing that a script does about devices."""

    kind: Literal["mask", "late", "ineffective", "device", "variable", "backend", "cpu"]
    line: int
    cell: int | None = None
    mask: str | None = None  # the CUDA mask that is set, or in force at a device; None if it is not known
    inherits: bool = False  # a mask from outside wins, or at a device, none has been set
    unexported: bool = False  # it counts only if the shell exports the mask already
    index: int = 0  # type: ignore[assignment]  # of the device
    sure: bool = True  # it does not depend on a condition
    detail: str = ""
    fix: str = ""
    at_least: int = 0  # it runs only if so many cards are visible
    removes: bool = False  # the mask is unset
    to_python: bool = False  # of a shell's step: it reaches Pythons alone, whose hook chooses again
    choice: str | None = None  # at a device, the script's own GPUPROFILE or `run`; empty if it is not known
    is_request: bool = False  # that choice beats a mask
    until: str = ""  # the release of that library that takes a GPU unasked
    name: str = ""  # of a variable other than the mask, of a backend, or of the library that is called
    value: str = ""
    removal: str = "delete the line"  # how to take it out and leave the rest
    is_count: bool = False  # the device is the last of as many as a launcher is asked for
    discards_mask: bool = False  # the launcher makes `value` the mask, whatever it was
    guarded: bool = False  # the script looks whether the backend is there
    knows_both: bool = False  # it names cuda as well as mps
    looks_typed: bool = False  # the hook cannot tell this mask from one that the user gives


class EnvFile(NamedTuple):
    """A `.env` file that has a mask."""

    path: str
    line: int
    mask: str
    is_forced: bool = False  # the script applies it over the variables that are set


class Script(NamedTuple):
    name: str
    steps: tuple[Step, ...] = ()
    frameworks: tuple[str, ...] = ()  # those that it imports
    unread: tuple[str, ...] = ()  # why parts of it were passed over
    sets_order: bool = False  # to PCI_BUS_ID
    is_shell: bool = False
    for_scheduler: bool = False  # it is a batch script
    needs: tuple[str, ...] = ()  # the frameworks that it cannot run without
    imports: tuple[str, ...] = ()  # top-level names, with the standard library's and catalog.with_used's
    asks: tuple[str, ...] = ()  # see catalog.asked_in, and any import that it asks for CUDA
    reaches: tuple[str, ...] = ()  # the GPU packages that its imports require

    def for_any_package(self) -> "Script":
        return self._replace(frameworks=(), needs=(), imports=())


class LiveProcess(NamedTuple):
    """The process of `--pid`. The setting is then the one that it would get if it were started again."""

    pid: int
    program: str | None = None
    is_readable: bool = True  # another user's variables are not
    is_python: bool = False
    has_hook: bool = False
    masks: dict[str, str] = {}  # noqa: RUF012  # those that it was started with; never changed
    masks_are_ours: bool = False
    kept: str | None = None  # the device that it took, where that can be seen
    kept_source: str | None = None
    service: str | None = None  # the systemd service that it belongs to


class LastRun(NamedTuple):
    """This project's, from the record of runs."""

    program: str
    device: str | None = None
    used: str | None = None  # gpu or cpu
    cards: tuple[int, ...] = ()


class Facts(NamedTuple):
    host: Host
    driver: Driver
    cards: tuple[Card, ...] = ()
    cuda: Cuda = Cuda()
    holders: tuple[CardUser, ...] = ()
    setting: Setting = Setting()
    python: Python = Python()
    builds: tuple[Build, ...] = ()
    script: Script | None = None
    env_file: EnvFile | None = None
    process: LiveProcess | None = None
    unknowns: tuple[str, ...] = ()  # what could not be collected
    program: str | None = None  # the native program that is examined in place of a Python
    service: str | None = None  # the service that starts it
    last_run: LastRun | None = None

    @property
    def has_python(self) -> bool:
        return not self.program and (not self.process or self.process.is_python)
