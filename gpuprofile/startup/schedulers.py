"""Tells whether this process is inside a scheduler's job."""

from . import CUDA

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .shapes import Ask, Environ, Record

# The variable that names a job, and one that shows that the job was given GPUs. Slurm is read apart.
SCHEDULERS = (
    ("PBS_JOBID", "PBS_GPUFILE"),
    ("LSB_JOBID", "CUDA_VISIBLE_DEVICES_ORIG"),
    ("SGE_JOB_SPOOL_DIR", "SGE_HGR_gpu"),
    ("_CONDOR_JOB_AD", "_CONDOR_AssignedGPUs"),
)
SCHEDULERS_MASKS = (CUDA, "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")  # none of them writes HIP's


def find_job(environ: "Environ", record: "Record", ask: "Ask") -> "tuple[str, bool]":
    """The job's name, or "", and whether its masks came with an allocation."""
    if environ.get("SLURM_JOB_ID", "").strip() and "SLURMD_NODENAME" in environ:  # not salloc's own shell
        return _slurm_job(environ, record, ask)
    for variable, given_gpus in SCHEDULERS:
        if environ.get(variable, "").strip():
            return f"{variable}/{environ[variable]}", given_gpus in environ
    return "", False


def _slurm_job(environ: "Environ", record: "Record", ask: "Ask") -> "tuple[str, bool]":
    # Each step is given its cards anew, so each counts as a job.
    job = f"slurm/{environ['SLURM_JOB_ID']}.{environ.get('SLURM_STEP_ID', 'batch')}"
    mask = environ.get(CUDA)
    mask_is_ours = mask is not None and mask == record.get("set." + CUDA)
    if "SLURM_GPUS_ON_NODE" in environ:
        return job, True
    if job == record.get("job"):
        return job, False
    if mask is not None and ("SLURM_JOB_GPUS" in environ or "SLURM_STEP_GPUS" in environ):
        return job, True  # Slurm before 21.08 gives no count
    # Where Slurm manages GPUs it would have removed the submitter's mask.
    if mask_is_ours or not ask(("slurm", environ["SLURMD_NODENAME"], {})).get("managed", True):
        return "", False
    return job, False
