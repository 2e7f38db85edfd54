"""Run by GADMA2's own Python: `peer_gadma.py SETTINGS SECONDS` searches until so many CPU seconds have
gone."""

import os
import signal
import sys

if __name__ == "__main__":
    import numpy as np
    from gadma.cli import SettingsStorage
    from gadma.core import CoreRun, SharedDictForCoreRun

    np.random.seed(1)
    settings = SettingsStorage.from_file(sys.argv[1])
    settings.read_data()
    signal.signal(signal.SIGPROF, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_PROF, float(sys.argv[2]))
    CoreRun(1, SharedDictForCoreRun(multiprocessing=False), settings).run()
