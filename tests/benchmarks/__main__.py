"""Run the parts that are named, or all of them."""

import os
import sys

from benchmarks.elmo import elmo
from benchmarks.landscape import landscape
from benchmarks.language import language
from benchmarks.loading import loading
from benchmarks.models import models
from benchmarks.new_classes import classes
from benchmarks.questions import questions
from benchmarks.speedups import speedups
from benchmarks.steps import ewc, images, memory, text
from benchmarks.studies import growth, precision, study
from benchmarks.updates import fisher, learning, updates, year
from ll_pretrain.core.environment import processor_name
from ll_pretrain.models.devices import describe_device, find_device

PARTS = {
    part.__name__: part
    for part in (
        text,
        images,
        memory,
        speedups,
        ewc,
        study,
        growth,
        precision,
        loading,
        landscape,
        models,
        elmo,
        classes,
        fisher,
        updates,
        learning,
        year,
        language,
        questions,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Unknown part {min(unknown)!r}. Choose from {', '.join(PARTS)}.")
    os.environ |= {
        "LL_PRETRAIN_PROGRESS": "off",
        "TRANSFORMERS_VERBOSITY": "error",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }
    print(f"{describe_device(find_device())}; {processor_name()}")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
