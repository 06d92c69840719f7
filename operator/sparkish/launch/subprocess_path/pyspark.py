"""Installs the `pyspark` alias in a Python subprocess of a script or task, on its first `import pyspark`.

`install_pyspark_alias` puts this directory on PYTHONPATH, so any other file in it would be importable too.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

if find_spec("sparkish"):
    import_module("sparkish.launch.pyspark_alias").install_pyspark_alias()
else:
    # An interpreter of another environment gets its own PySpark, or ModuleNotFoundError.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]

# The import system returns whatever `sys.modules` holds once this module has run.
del sys.modules[__name__]
import_module(__name__)
