# Extends the executor image with packages and code of your own, so that pods install nothing as they start.
ARG EXECUTOR_IMAGE
FROM ${EXECUTOR_IMAGE}
USER 0
COPY requirements.txt /tmp/
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir -r /tmp/requirements.txt
COPY --chmod=644 sizes.py /app/
# A numeric UID, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
