"""Python imports this as it starts in any process of the tests, since conftest.py puts this folder on PYTHONPATH.

Importing torch and transformers makes so many lasting objects that searching them for garbage, meanwhile and at exit,
takes a fifth of a tiny run.
"""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
