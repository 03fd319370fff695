"""How long a diagnosis takes."""

from benchmarks.turns import in_turns, ratio, timed
from support.rigs import rig


def beside_tensorflow(world):
    python = rig("tensorflow") / "bin/python"
    doctor = [world.installation.venv / "bin/gpuprofile", "doctor", "--python", python]
    importing = [python, "-c", "import tensorflow"]
    times = in_turns(
        {"ours": timed(doctor, world.env, world.cwd), "import": timed(importing, world.env, world.cwd)}, 9
    )
    yield ratio("doctor / import tensorflow", times["ours"], times["import"], 0.1)
