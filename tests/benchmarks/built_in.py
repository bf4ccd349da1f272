"""The built-in tasks, and a folder with sample files for all of them."""

from nlpmt.catalogue import task_classes
from tests.benchmarks import reading_samples, samples

BUILT_IN = {name: cls for name, cls in sorted(task_classes({}).items()) if cls.__module__.startswith("nlpmt.")}


def write_all_samples(folder):
    samples.write_samples(folder)
    reading_samples.write_samples(folder)
    return folder
