import subprocess
import sys


def test_another_process_finds_the_same_tests(request):
    """Parallel workers refuse to start if their ids differ, as they do when one holds the time or a set's order."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", "--assert=plain", "-p", "no:cacheprovider"]
    listing = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=True).stdout
    assert {item.nodeid for item in request.session.items} - set(listing.split("\n")) == set()
