"""A shell's assignments to the mask, and what each has come to when the script ends."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuprofile.doctor.scripts.shell.slips import EXPORT_IN_MAIN, EXPORT_IT
from gpuprofile.doctor.scripts.shell.words import SimpleCommand
from gpuprofile.doctor.scripts.trace import OUTSIDE, InForce, Trace, filled
from gpuprofile.hook import CUDA


@dataclass(eq=False)
class MaskAssignment:
    line: int
    value: InForce
    exported: bool
    sure: bool
    after: int | None  # the line of the last GPU program before it
    reached: bool = False  # a program has run under it
    passed_on: bool = False  # it has been handed on by name
    in_subshell: bool = False
    removes: bool = False
    restores: bool = False  # if no program follows, it only puts things back
    to_python: bool = True  # every program that has run under it is a Python
    service: tuple[str, str] | None = None  # why a command under it has no use for it, and the fix
    in_front: bool = False  # of a command


@dataclass
class Scope:
    current: MaskAssignment | None = None
    exported: bool = False
    in_force: InForce = OUTSIDE
    choice: str | None = None  # as in `Step`
    is_request: bool = False
    watched: dict[str, tuple[str | None, int, bool]] = field(default_factory=dict)  # value, line, sure


class ShellStart(NamedTuple):
    """Where a shell is started, and whether it is at all, as in `Step`."""

    line: int = 1
    sure: bool = True
    at_least: int = 0
    ends: tuple[str, str] | None = None  # why its exports end with it, and what to do instead, if they do
    by_python: bool = False  # to the hook, a Python that hands on a mask is a launcher


@dataclass
class History:
    """What a shell has assigned and run so far."""

    assignments: list[MaskAssignment] = field(default_factory=list)
    program_lines: set[int] = field(default_factory=set)
    last_program: int | None = None  # the line of the last GPU program
    ran_program: bool = False
    mask_was_used: bool = False
    piping: set[MaskAssignment] = field(default_factory=set)  # those of the pipeline that is being read
    left_running: set[MaskAssignment] = field(default_factory=set)  # the script may end before they start

    def after(self, command: SimpleCommand, takes_time: bool, current: MaskAssignment | None) -> None:
        if takes_time:
            self.piping |= {one for one in (current, *self.assignments[-1:]) if one and one.reached}
        if self.piping and "|" not in command.end:
            self.left_running = self.left_running | self.piping if command.end == "&" else set()
            self.piping = set()

    def report(self, trace: Trace, assignment: MaskAssignment, shell: ShellStart) -> None:
        line, value = assignment.line, assignment.value
        fields = {**value._asdict(), "sure": assignment.sure, "at_least": shell.at_least}
        fields["looks_typed"] = shell.by_python or assignment in self.left_running
        if assignment.in_front:
            prefix = f"-u {CUDA}" if assignment.removes else f"the prefix {CUDA}=..."
            fields["removal"] = f"remove {prefix} and keep the command"
        elif line in self.program_lines or shell.ends:
            fields["removal"] = "remove the assignment and keep the command"
        if assignment.reached:
            trace.add("mask", line, removes=assignment.removes, to_python=assignment.to_python, **fields)
        elif assignment.passed_on or assignment.restores or assignment.removes:
            return
        elif assignment.service:
            trace.ineffective(line, *assignment.service)
        elif assignment.in_subshell:
            trace.ineffective(line, "it is set in a subshell, which ends at once", EXPORT_IN_MAIN)
        elif shell.ends and (assignment.exported or not self.ran_program):
            trace.ineffective(line, *shell.ends, value.mask)
        elif not assignment.exported:
            detail, fix = "without export, it is a variable of the shell alone", filled(EXPORT_IT, value.mask)
            trace.add("mask", line, unexported=True, detail=detail, fix=fix, **fields)
        elif assignment.after and assignment is self.assignments[-1]:
            detail = f"the program on line {assignment.after} has started by then"
            trace.add("late", line, detail=detail, fix=f"move it above line {assignment.after}")
        else:
            trace.add("mask", line, **fields)
