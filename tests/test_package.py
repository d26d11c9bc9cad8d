import subprocess
import sys

import mpjax


def test_importing_mpjax_loads_no_heavy_library_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values); import mpjax;"
        "assert before.items() <= jax.config.values.items();"
        "assert not {'flax', 'orbax', 'matplotlib'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_every_submodule_loads_on_first_use():
    assert all(getattr(mpjax, name).__name__ == f"mpjax.{name}" for name in mpjax._SUBMODULES)
