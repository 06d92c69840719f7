# Builds images with buildah and loads them on the nodes. Images named localhost/... live in the cluster's
# own registry, so a rebuild transfers only the layers that changed, and a wrong tag fails as it would anywhere.

PAUSE_IMAGE=localhost/pause:1
# Replaces the official slim Python image, which the cluster cannot pull.
BASE_IMAGE=localhost/python-base:latest
# RUN steps see the machine's network and CA bundle, so pip and apt work as they do outside.
CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt
BUILD_OPTIONS=(--layers --isolation chroot --pull-never --env "PIP_CERT=$CA_BUNDLE" -v "$CA_BUNDLE:$CA_BUNDLE:ro")

configure_registry_mirror() {
  mkdir -p "$RUN_DIR/hosts/localhost"
  printf 'server = "http://%s"\n[host."http://%s"]\n' "$REGISTRY" "$REGISTRY" >"$RUN_DIR/hosts/localhost/hosts.toml"
}

load_image() {
  local n pull pulls=()
  nsenter --net="/run/netns/$LAN_NAMESPACE" buildah push -q --tls-verify=false "$1" "docker://$REGISTRY/${1#localhost/}"
  for n in $(list_node_numbers); do
    is_running "node$n" || continue
    nsenter -a -t "$(pgrep -P "$(read_pid "node$n")")" \
      ctr -a "$RUN_DIR/node$n/containerd.sock" -n k8s.io images pull --hosts-dir "$RUN_DIR/hosts" "$1" &>"$RUN_DIR/pull$n.log" &
    pulls+=($!)
  done
  for pull in "${pulls[@]}"; do wait "$pull" || exit_with_error "a node could not pull $1; see $RUN_DIR/pull*.log"; done
}

build_image() {
  buildah build "${BUILD_OPTIONS[@]}" -t "$@"
  load_image "$1"
}

build_project_images() {
  local tag=${1:-dev}
  cd "${2:-$SCRIPT_DIR/../..}"
  build_image "localhost/sparkish-executor:$tag" -q --build-arg BASE_IMAGE="$BASE_IMAGE" -f executor-image/Dockerfile .
  build_image "localhost/sparkish-operator:$tag" -q --build-arg BASE_IMAGE="$BASE_IMAGE" -f operator/Dockerfile .
}

has_image() { buildah inspect --type image "$1" &>/dev/null; }

build_pause_image() {
  local container
  container=$(buildah from scratch)
  buildah copy -q "$container" /bin/busybox /sleep
  buildah config --entrypoint '["/sleep", "2147483647"]' --user 65535 "$container"
  buildah commit -q --rm "$container" "$PAUSE_IMAGE" >/dev/null
}

build_base_image() {
  local container
  container=$(buildah from scratch)
  # shellcheck disable=SC2016
  mmdebstrap --quiet --variant=apt --include=python3,python3-pip,python3-venv,python-is-python3,ca-certificates \
    --customize-hook='rm "$1"/usr/lib/python3*/EXTERNALLY-MANAGED' bookworm "$STATE_DIR/base.tar"
  buildah add -q "$container" "$STATE_DIR/base.tar" /
  buildah config --env PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin --env LANG=C.UTF-8 "$container"
  buildah commit -q --rm "$container" "$BASE_IMAGE" >/dev/null
  rm "$STATE_DIR/base.tar"
}
