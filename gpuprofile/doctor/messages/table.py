"""The rows of `data/messages.toml`, and their spellings as patterns."""

import functools
import re
import string
from typing import Any, NamedTuple

from gpuprofile.doctor import tables

_TABLE = tables.table("messages")

WEIGHTS = ("error", "vague", "warning", "noise")

# The libraries of CUDA and ROCm, but not the driver's libcuda, nor what a healthy run looks for in vain.
_LIBRARY = (
    r"(?:lib)?(?:cu(?:dart|blas|dnn|fft|rand|solver|sparse|tensor|file|dss|pti)|nv(?:rtc|jitlink|toolsext|shmem|jpeg)"
    r"|npp|nccl(?!-)|amdhip|(?:hip|roc)(?:blas|fft|rand|rtc|solver|sparse)|roctx|roctracer|rocm_smi|rccl|miopen"
    r"|zlibwapi)[\w-]{0,40}\.(?:so|dll)(?:\.[\d*]+)*"
)
_VALUES = {
    "n": r"[\d.,]{1,20}",
    "alone": r"(?<![a-z])",  # no letter comes before
    "word": r"\w{0,20}",
    "equals": r"\W{1,6}",  # what stands between a name and its printed value
    "package": rf"(?<![a-z])(?:{'|'.join(tables.table('packages'))})",  # a GPU package, as it is imported
    "part_name": r"(?:_C|_lib|_core|cuda|capi)",  # its compiled part
    "torch_namespace": r"k?\d{1,2}(?:c10|at|torch|caffe2)",
    "part": r"(?P<share>[1-9]\d{0,3})/(?!(?P=share)\b)\d+",  # 20/33, but neither 0/33 nor 33/33
    "index": r"(?P<index>\d{1,4})",  # of a device
    "needs": r"(?P<needs>\d{1,2}(?:\.|, )?\d)",  # a compute capability: 80, 8.0 or 8, 0
    "cuda": r"(?P<cuda>(?<!\d)\d{1,2}\.\d)",
    "library": rf"(?P<library>{_LIBRARY})",
}
_LETTERS_ALONE = bytes(code if chr(code) in string.ascii_lowercase else ord(" ") for code in range(256))
_DIGITS = b"0123456789"


class Spelling(NamedTuple):
    pattern: str
    words: set[bytes]  # the outline of a text that it matches has these whole words,
    pieces: list[bytes]  # and each of these


class Message(NamedTuple):
    """One row, under the keys that the file describes."""

    says: list[str]
    causes: list[str]
    source: str
    means: str = ""
    fix: str = ""
    package: list[str] | None = None
    weight: str = "error"
    certain: bool = False
    needs: str = ""
    on: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # never changed

    @property
    def codes(self) -> list[str]:
        return [code for cause in self.causes for code in _TABLE["groups"].get(cause, [cause])]

    def worded(self, code: str) -> tuple[str, str]:
        """What it means and the fix, if that is the cause."""
        usual = _TABLE["usual"].get(code, {})
        means, fix = (self.means, self.fix) if code == self.causes[0] else ("", "")
        return means or usual.get("means", ""), fix or usual.get("fix", "")


MESSAGES = [Message(**row) for row in _TABLE["message"]]


def outline(text: bytes) -> bytes:
    """The text without digits, case or repeated lines. Little is left of a long log, so it is quick to search."""
    lines = dict.fromkeys(text.translate(None, _DIGITS).splitlines())
    return b" ".join(b" ".join(lines).lower().split())


def words_of(outlined: bytes) -> list[bytes]:
    return outlined.translate(_LETTERS_ALONE).split()


@functools.cache
def spelling(phrase: str) -> Spelling:
    pattern, pieces = "(?i)", []
    for text, name, _, _ in string.Formatter().parse(phrase):
        parts = text.split("*")
        pieces += [outline(part.encode()) for part in parts]
        pattern += ".{0,300}?".join(r"\s+".join(map(re.escape, part.split(" "))) for part in parts)
        pattern += _VALUES[name] if name else ""
    return Spelling(
        pattern,
        {word for piece in pieces for word in words_of(piece)[1:-1]},
        sorted(pieces, key=len, reverse=True),
    )
