import sys
from pathlib import Path

# The tolerances are those of the kernels' and the engine's own tests.
sys.path += [str(Path(__file__).parents[1] / area) for area in ("engine", "kernels")]
