"""Chooses the images of a converted app, and recognizes the public images of Apache Spark."""

import re

from sparkish.manifest.kubeflow.app_fields import AppDraft

# A repository, directly or behind a mirror's prefix. A private one may have any name, and is not guessed.
_JVM_REPOSITORY_PATTERN = (
    r"(docker\.io/)?spark"
    r"|(.*/)?(library/spark|apache/spark(-py|-r)?|bitnami(legacy)?/spark|datamechanics/spark"
    r"|spark-operator/spark(-py|-r)?|jupyter/(pyspark|all-spark)-notebook|deltaio/delta-docker"
    r"|tabulario/spark-iceberg|canonical/charmed-spark|spark/emr-\d[^/]*)"
)


def apply_images(draft: AppDraft, image_override: str | None) -> None:
    """Set the roles' images from `image_override`, or else from the manifest. "" selects the chart's."""
    app_image = draft.spec.pop("image", "")
    default_conf_image = draft.conf.pop("spark.kubernetes.container.image", "")
    images = {}
    for role, role_draft in draft.roles.items():
        conf_image = draft.conf.pop(f"spark.kubernetes.{role}.container.image", "")
        manifest_image = role_draft.image or app_image or conf_image or default_conf_image
        images[role] = manifest_image if image_override is None else image_override
    for image in dict.fromkeys(images.values()):
        if re.fullmatch(_JVM_REPOSITORY_PATTERN, re.sub(r"(:[^/@]*)?(@.*)?$", "", image, count=1)):
            draft.diagnostics.add_error(
                "image",
                f"{image} has Spark's JVM, and no Sparkish. Build one as in docs/images.md and pass "
                "--image IMAGE, or pass --image '' for the chart's image.",
            )
    # A role without an image must get the chart's.
    shared_image = images["driver"] if all(images.values()) else ""
    if shared_image:
        draft.spec["image"] = shared_image
    for role, image in images.items():
        if image != shared_image:
            draft.roles[role].add_to_pod("container.image", image)
