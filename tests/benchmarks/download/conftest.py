from tests.benchmarks.download.loopback import hub, offline

__all__ = ["hub", "offline"]
