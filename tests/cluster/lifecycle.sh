# Starting and stopping the whole cluster. Both work from any state, including after the cluster was killed.

is_cluster_running() {
  local n
  is_running control && is_running relay && [[ -e $RUN_DIR/ready ]] || return 1
  for n in $(list_node_numbers); do is_running "node$n" || return 1; done
}

start_cluster() {
  local node_count=${1:-4} n
  if is_cluster_running && [[ $(cat "$RUN_DIR/node-count") == "$node_count" ]]; then return; fi
  ((EUID == 0)) || exit_with_error "the test cluster needs root"
  [[ -d /sys/fs/cgroup/memory ]] || exit_with_error "the test cluster needs cgroup v1"
  install_programs
  stop_cluster
  has_image "$BASE_IMAGE" || build_base_image
  has_image "$PAUSE_IMAGE" || build_pause_image

  mkdir -p "$RUN_DIR"
  echo "$node_count" >"$RUN_DIR/node-count"
  create_network
  configure_registry_mirror
  start_control_plane
  for n in $(list_node_numbers); do start_node "$n"; done
  for n in $(list_node_numbers); do wait_until "node$n" run_kubectl wait --for condition=Ready --timeout 0 "node/node$n"; done
  load_image "$PAUSE_IMAGE"
  wait_until "the default service account" run_kubectl get serviceaccount default
  touch "$RUN_DIR/ready"
}

stop_cluster() {
  local file
  for file in "$RUN_DIR"/*.pid; do kill_daemon "$(basename "$file" .pid)"; done
  wait_until "the nodes' processes to exit" remove_cgroups
  remove_network
  rm -rf --one-file-system "$RUN_DIR"
}
