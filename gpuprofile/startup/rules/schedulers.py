"""Tells whether this process is inside a scheduler's job."""

from __future__ import annotations

from .. import CUDA
from ..values import SchedulerJob

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Mapping

    from ..values import Record

# The variable that names a job, and one that shows that the job was given GPUs. Slurm is read apart.
SCHEDULERS = (
    ("PBS_JOBID", "PBS_GPUFILE"),
    ("LSB_JOBID", "CUDA_VISIBLE_DEVICES_ORIG"),
    ("SGE_JOB_SPOOL_DIR", "SGE_HGR_gpu"),
    ("_CONDOR_JOB_AD", "_CONDOR_AssignedGPUs"),
)
SCHEDULERS_MASKS = (CUDA, "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")  # none of them writes HIP's


def find_job(environ: Mapping[str, str], record: Record) -> SchedulerJob:
    if environ.get("SLURM_JOB_ID", "").strip() and "SLURMD_NODENAME" in environ:  # not salloc's own shell
        return _slurm_job(environ, record)
    for variable, given_gpus in SCHEDULERS:
        if environ.get(variable, "").strip():
            return SchedulerJob(f"{variable}/{environ[variable]}", allocated=given_gpus in environ)
    return SchedulerJob()


def _slurm_job(environ: Mapping[str, str], record: Record) -> SchedulerJob:
    # Each step is given its cards anew, so each counts as a job.
    name = f"slurm/{environ['SLURM_JOB_ID']}.{environ.get('SLURM_STEP_ID', 'batch')}"
    if "SLURM_GPUS_ON_NODE" in environ:
        return SchedulerJob(name, allocated=True)
    if name == record.job:
        return SchedulerJob(name)
    if CUDA in environ and ("SLURM_JOB_GPUS" in environ or "SLURM_STEP_GPUS" in environ):
        return SchedulerJob(name, allocated=True)  # Slurm before 21.08 gives no count
    if CUDA in environ and environ[CUDA] == record.ours.get(CUDA):
        return SchedulerJob()  # where Slurm manages GPUs it would have removed the submitter's mask
    return SchedulerJob(name, doubtful_node=environ["SLURMD_NODENAME"])
