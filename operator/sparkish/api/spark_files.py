"""`SparkFiles`: the local paths of the files shipped by `addFile`, `addPyFile` and `addArchive`."""

import os

from sparkish.compute.runtime import worker_state


class SparkFiles:
    """Resolves the names of shipped files, in the driver and in tasks."""

    @staticmethod
    def get(filename: str) -> str:
        """Return the absolute path of the local copy of `filename`."""
        return os.path.abspath(os.path.join(SparkFiles.getRootDirectory(), filename))

    @staticmethod
    def getRootDirectory() -> str:
        """Return the local directory that holds all shipped files."""
        if worker_state.task:
            return worker_state.task.files_directory
        # Imported lazily, so that workers do not load the driver's modules.
        from sparkish.api.context import SparkContext

        return SparkContext._get_active_context()._driver.files.directory
