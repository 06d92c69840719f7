"""`pyspark.serializers`: values for `SparkContext(serializer=...)`, which ignores them with a warning."""

import marshal
import pickle
from typing import Any

import cloudpickle


class CPickleSerializer:
    dumps = staticmethod(pickle.dumps)
    loads = staticmethod(pickle.loads)


class CloudPickleSerializer:
    dumps = staticmethod(cloudpickle.dumps)
    loads = staticmethod(pickle.loads)


class MarshalSerializer:
    dumps = staticmethod(marshal.dumps)
    loads = staticmethod(marshal.loads)


class BatchedSerializer:
    def __init__(self, serializer: Any, batchSize: int = -1) -> None:
        self.serializer = serializer
        self.batchSize = batchSize


class AutoBatchedSerializer(BatchedSerializer):
    def __init__(self, serializer: Any, bestSize: int = 1 << 16) -> None:
        super().__init__(serializer, 0)
        self.bestSize = bestSize
