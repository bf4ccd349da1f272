import mmap
from types import SimpleNamespace

from nlpmt.training import allocator


def test_the_heap_is_trimmed_once_it_has_grown_beyond_what_a_pass_needs(tmp_path, monkeypatch):
    trimmed, sizes, statm = [], [], tmp_path / "statm"
    statm.touch()
    monkeypatch.setattr(allocator, "_STATM", statm)
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(
        allocator.ctypes, "CDLL", lambda _: SimpleNamespace(malloc_trim=lambda _: trimmed.append(sizes[-1]))
    )
    trim = allocator.HeapTrimmer()
    for size in (900, 900, 940, 960, 700, 940, 949, 1200, 1240):
        statm.write_text(f"0 {(size << 20) // mmap.PAGESIZE} 0")
        sizes.append(size)
        trim()
    assert trimmed == [960, 949]
