# Runs drivers and executors. It has no kopf and no Kubernetes client. Build from the repository root.
# BASE_IMAGE may be any image with Python 3.11 or later and pip, such as one that your team already has.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS package
USER 0
COPY scripts/image-steps /
RUN sh /image-steps builder
COPY . /source
RUN sh /image-steps package

FROM ${BASE_IMAGE}
USER 0
COPY pyproject.toml scripts/image-steps /usr/share/sparkish/
ARG EXTRAS=delta,iceberg,jdbc,s3,sql
RUN sh /usr/share/sparkish/image-steps dependencies ${EXTRAS}
COPY --from=package /installed /
# USER serves libraries that ask for a name when the UID has no passwd entry.
ENV PYTHONUNBUFFERED=1 USER=sparkish
USER 65532:65532
CMD ["sparkish", "--help"]
