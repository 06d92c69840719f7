"""`sparkish convert`: prints Sparkish's equivalent of the objects of Kubeflow's Spark operator."""

from typing import Any, BinaryIO

import click

from sparkish.cli.options import report_input_errors
from sparkish.manifest.loader import (
    KUBEFLOW_KIND,
    KUBEFLOW_SCHEDULE_KIND,
    ManifestError,
    dump_yaml,
    get_kind,
    read_documents,
)


@click.command(short_help="Convert Kubeflow's SparkApplications to SparkishApps.")
@click.option("--image", metavar="IMAGE", help="Replaces the apps' images. '' selects the chart's.")
@click.argument("files", nargs=-1, required=True, type=click.File("rb"), metavar="FILE...")
def convert(image: str | None, files: tuple[BinaryIO, ...]) -> None:
    """Print a SparkishApp for each SparkApplication in FILE, and a ScheduledSparkishApp for each
    ScheduledSparkApplication. Other objects are printed unchanged. `-` reads standard input.

    Fields that are dropped are listed on standard error. If dropping one would change behaviour, nothing is
    printed and the exit code is 1.
    """
    with report_input_errors():
        documents = [
            document for file in files for document in read_documents(file, getattr(file, "name", "-"))
        ]
    output_documents, errors = [], []
    for document in documents:
        try:
            output_documents += _convert_document(document, image)
        except ManifestError as error:
            errors.append(str(error))
    if errors:
        raise click.ClickException("\n".join(errors))
    if not any(get_kind(document) in (KUBEFLOW_KIND, KUBEFLOW_SCHEDULE_KIND) for document in documents):
        click.echo(f"The input has no {KUBEFLOW_KIND} or {KUBEFLOW_SCHEDULE_KIND}.", err=True)
    click.echo(dump_yaml(output_documents), nl=False)


def _convert_document(document: Any, image: str | None) -> list[Any]:
    """Return the documents to print for `document`, and print its warnings."""
    if get_kind(document) not in (KUBEFLOW_KIND, KUBEFLOW_SCHEDULE_KIND):
        return [document]
    # Slow to import, and `sparkish --help` imports this module.
    from sparkish.manifest.kubeflow.objects import convert_object, describe_object
    from sparkish.settings.registry import validate_conf

    match document:
        case {"metadata": {"ownerReferences": [{"kind": kind}, *_]}} if kind == KUBEFLOW_SCHEDULE_KIND:
            click.echo(f"{describe_object(document)} is omitted, because it is a schedule's run.", err=True)
            return []
    manifest, warnings = convert_object(document, image)
    app_spec = manifest["spec"].get("appTemplate", manifest)["spec"]
    warnings += validate_conf(app_spec.get("sparkConf", {}))
    match document:
        case {"status": {"applicationState": {"state": str(state)}}}:
            warnings.append(f"status: the app is {state}. Applying the output runs it again.")
    if warnings:
        click.echo("\n  ".join([f"{describe_object(document)}:", *warnings]), err=True)
    return [manifest]
