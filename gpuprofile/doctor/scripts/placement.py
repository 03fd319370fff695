"""Whether a Python script is certain to leave its model on the CPU, and which kind of GPU it insists on.

Anything that could move a model, and any import that is not known, leaves the matter open.
"""

import ast
import re
import sys
from collections.abc import Collection
from typing import NamedTuple


class Default(NamedTuple):
    """A call that builds a model on the CPU, unless the script says otherwise somewhere."""

    call: str  # a pattern of its dotted name
    otherwise: str  # a pattern of the code that may
    why: str
    fix: str
    among: tuple[str, ...] = ()  # if the model can be moved later: the imports that are known not to
    given_cpu: bool = False  # it counts only if each such call has `device="cpu"`
    until: str = ""  # the release of its library that takes a GPU unasked


_TOOLS = ("numpy", "pandas", "scipy", "sklearn", "matplotlib", "seaborn", "PIL", "cv2", "tqdm", "requests")
_MOVES_A_MODEL = (
    r"\.to\((?!\w+\.device\)|torch\.\w+\))|\.(?:cuda|xpu|mps|type)\b(?!\.is_available|\.device_count)"
    r"|device\w*=|set_default_|with torch\.device|\.load\(|Parallel|Trainer|[Pp]ipeline|load_in_|quantiz"
    r"|(?i:gptq|awq|bnb|[48]bit|fp8)"
)
DEFAULTS = (
    Default(
        r"llama_cpp\.(?:llama\.)?Llama(?:\.from_pretrained)?|langchain\w*\..*\bLlamaCpp",
        r"n_gpu_layers(?!=0[,)])|vocab_only",
        "n_gpu_layers is 0, its default",
        "pass n_gpu_layers=-1",
    ),
    Default(
        r"ctranslate2\.(?:Translator|Generator|Encoder|models\.Whisper)",
        r"device|cuda|auto",
        "its device is left at cpu",
        'pass device="cuda"',
    ),
    Default(
        r"faster_whisper\.WhisperModel|whisperx?\.load_model|transformers\.pipeline"
        r"|sentence_transformers\.(?:SentenceTransformer|CrossEncoder)",
        r"(?i)cuda|gpu|mps|'auto'|\.to\(|device(?!='cpu')",
        'it is given device="cpu"',
        'unless the CPU is meant, pass device="cuda"',
        given_cpu=True,
    ),
    Default(
        r"transformers\.pipeline",
        r"(?i)device|cuda|gpu|mps|\.to\(|load_in_|quantiz|gptq|awq|bnb|[48]bit|accelerat",
        "its pipeline is given no device",
        'pass device="cuda"',
        ("torch", "transformers", "datasets", *_TOOLS),
        until="4.47",
    ),
    Default(
        r"catboost\.(?:train|CatBoost\w*)",
        r"(?i)task_type|gpu|load",
        "its task_type is left at CPU",
        'pass task_type="GPU"',
        ("catboost", *_TOOLS),
    ),
    Default(
        r"onnxruntime\.InferenceSession",
        r"[Pp]rovider",
        "no provider is named",
        'pass providers=["CUDAExecutionProvider"]',
    ),
    Default(
        r"xgboost\.(?:train|XGB\w+)|lightgbm\.(?:train|LGBM\w+)",
        r"(?i)device|gpu|cuda|load",
        "its device is left at cpu",
        'pass device="cuda"',
        ("xgboost", "lightgbm", *_TOOLS),
    ),
    Default(
        r"transformers\.\w*(?:Model|For[A-Z])\w*\.from_pretrained|torch\.optim\.[A-Z]\w+|torchvision\.models\.[a-z]\w+",
        _MOVES_A_MODEL,
        "nothing in the script moves the model to a GPU",
        'call .to("cuda") on the model and its inputs',
        ("torch", "torchvision", "torchaudio", "transformers", "datasets", *_TOOLS),
    ),
)
_UNFORESEEABLE = re.compile(
    r"[(,] ?\*\*|\b(?:getattr|exec|importlib|subprocess)\b|(?<![.\w])eval\(|import \*"
)
_FINDS_ANY_GPU = re.compile(r"Trainer|[Aa]ccelerat|device_map|lightning|ultralytics|SentenceTransformer")
_ASKS_FIRST = re.compile(r"is_available|is_built|device_count|has_mps|get_available_providers|\bplatform\b")


class _WithoutRemarks(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node


def code_of(tree: ast.Module) -> str:
    """The source in one spelling, without comments and docstrings. It changes the tree."""
    return ast.unparse(_WithoutRemarks().visit(tree))


def defaults_of(call: str) -> list[Default]:
    return [default for default in DEFAULTS if re.fullmatch(default.call, call)]


def is_certain(default: Default, code: str, imports: Collection[str]) -> bool:
    unknown = default.among and set(imports) - set(default.among) - sys.stdlib_module_names
    return not (unknown or _UNFORESEEABLE.search(code) or re.search(default.otherwise, code))


def knows_both(code: str) -> bool:
    """Whether it names cuda and mps, or uses something that finds either by itself."""
    return ("cuda" in code and "mps" in code) or bool(_FINDS_ANY_GPU.search(code))


def asks_first(code: str) -> bool:
    """Whether it looks at what the machine has, other than to print it."""
    return bool(_ASKS_FIRST.search(re.sub(r"(?m)^ *(?:print\(|assert ).*", "", code)))
