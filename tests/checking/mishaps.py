"""Stand-ins for a run of onnxruntime in its worker."""

import os
import time


def crash(*arguments):
    os._exit(139)


def hang(*arguments):
    time.sleep(3600)
