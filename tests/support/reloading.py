"""Runs `berth` so that a test can change what the controllers' rules read of the configuration, without a restart.

On SIGUSR1 the file is read into the Config that the rules already have, and is then copied to show that it was.
"""

import copy
import os
import shutil
import signal
from pathlib import Path

from msgspec import Struct, structs

from berth.runtime import settings
from berth.runtime.settings import load_config
from berthctl.main import main as berth


def overwrite(live, new):
    for field, value in structs.asdict(new).items():
        if isinstance(value, Struct):
            overwrite(getattr(live, field), value)
        else:
            structs.force_setattr(live, field, value)


def main(path):
    live = copy.deepcopy(load_config(path))  # Its parts must not be the defaults that every Config shares.

    def reload(*_):
        overwrite(live, load_config(path))
        shutil.copy(path, path.with_suffix(".loaded"))

    signal.signal(signal.SIGUSR1, reload)
    settings.load_config = lambda _: live
    berth(prog_name="berth")


if __name__ == "__main__":
    main(Path(os.environ["BERTH_CONFIG"]))
