"""Parses the extension messages of Delta's Connect client.

`delta-spark` needs full PySpark, so the server cannot import its generated classes. This module declares the
wire format of the fields that the server reads.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]
from pyspark.sql.connect import proto

from sparkish.errors import UnsupportedError

_Field = descriptor_pb2.FieldDescriptorProto

_PACKAGE = "sparkish.delta"
_SPARK_TYPES: dict[str, Any] = {
    "DataType": proto.DataType,
    "Expression": proto.Expression,
    "Relation": proto.Relation,
}
# Each field is `NAME:TYPE`, with `[]` if it is repeated. Fields are numbered from 1, in this order.
_FIELDS_BY_MESSAGE = {
    "DeltaRelation": """scan:TableArgument describe_history:TableArgument describe_detail:TableArgument
        convert_to_delta:Convert restore_table:Restore is_delta_table:Path delete_from_table:Update
        update_table:Update merge_into_table:Merge optimize_table:Optimize""",
    "DeltaCommand": """clone_table:Empty vacuum_table:Vacuum upgrade_table_protocol:Empty generate:Empty
        create_delta_table:Create add_feature_support:Empty drop_feature_support:Empty""",
    "Empty": "",
    "Entry": "key:string value:string",
    "Path": "path:string hadoop_conf:Entry[]",
    "Table": "path:Path name:string",
    "TableArgument": "table:Table",
    "Convert": "identifier:string schema_text:string schema:DataType",
    "Restore": "table:Table version:int64 timestamp:string",
    "Assignment": "key:Expression value:Expression",
    "Assignments": "assignments:Assignment[]",
    "Update": "target:Relation condition:Expression assignments:Assignment[]",
    "Action": """condition:Expression delete:Assignments update:Assignments update_star:Empty
        insert:Assignments insert_star:Empty""",
    "Merge": """target:Relation source:Relation condition:Expression matched:Action[] not_matched:Action[]
        not_matched_by_source:Action[] evolves_schema:bool""",
    "Optimize": "table:Table partition_filters:string[] z_order_columns:string[]",
    "Vacuum": "table:Table retention_hours:double",
    "Column": """name:string data_type:DataType nullable:bool generation_expression:string comment:string
        identity_info:Empty""",
    "Create": """mode:int32 name:string location:string comment:string columns:Column[]
        partitioning_columns:string[] properties:Entry[] clustering_columns:string[]""",
}


def parse_extension(extension: Any, message_name: str) -> tuple[str, Any]:
    """Return the name and the value of the one field that is set in a `DeltaRelation` or `DeltaCommand`."""
    if extension.TypeName() != f"delta.connect.{message_name}":
        raise UnsupportedError(f"The Spark Connect extension {extension.TypeName()} is not supported.")
    descriptor = _build_file_descriptor().message_types_by_name[message_name]
    fields = message_factory.GetMessageClass(descriptor).FromString(extension.value).ListFields()
    if not fields:
        raise UnsupportedError(f"This kind of {extension.TypeName()} is not supported.")
    return fields[0][0].name, fields[0][1]


def get_optional_field(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


@cache
def _build_file_descriptor() -> Any:
    dependencies = [message_class.DESCRIPTOR.file.name for message_class in _SPARK_TYPES.values()]
    file = descriptor_pb2.FileDescriptorProto(
        name="sparkish/delta.proto", package=_PACKAGE, dependency=dependencies
    )
    for message_name, declarations in _FIELDS_BY_MESSAGE.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in enumerate(declarations.split(), 1):
            name, type_name = declaration.removesuffix("[]").split(":")
            label = _Field.LABEL_REPEATED if declaration.endswith("[]") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if type_name.islower():
                field.type = _Field.Type.Value(f"TYPE_{type_name.upper()}")
            else:
                package = "spark.connect" if type_name in _SPARK_TYPES else _PACKAGE
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{type_name}"
    return descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
