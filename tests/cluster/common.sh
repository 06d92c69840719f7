# Names and process handling that all parts of the test cluster share.

CLUSTER_NAME=sparkish-cluster
STATE_DIR=/var/tmp/$CLUSTER_NAME
TOOLS_DIR=$STATE_DIR/tools
RUN_DIR=$STATE_DIR/run
LAN_NAMESPACE=$CLUSTER_NAME-lan
API_IP=10.77.0.1
API_PORT=16444
REGISTRY=$API_IP:5000
export PATH=$TOOLS_DIR/bin:$PATH

exit_with_error() {
  echo "cluster: $*" >&2
  exit 1
}

run_in_lan() { ip netns exec "$LAN_NAMESPACE" "$@"; }
run_kubectl() { kubectl --kubeconfig "$RUN_DIR/kubeconfig" --request-timeout 10s "$@"; }
list_node_numbers() { seq "$(cat "$RUN_DIR/node-count")"; }
get_node_ip() { echo "10.77.0.$((10 + $1))"; }

wait_until() {
  local description=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || exit_with_error "timed out waiting for $description; logs are in $RUN_DIR"
    sleep 0.3
  done
}

# A PID can be reused after it was recorded. A PID together with its start time is unique.
get_process_identity() { awk '$3 != "Z" {print $1, $22}' "/proc/$1/stat" 2>/dev/null; }
read_pid() { cut -d' ' -f1 "$RUN_DIR/$1.pid"; }
is_running() { [[ -s $RUN_DIR/$1.pid && $(get_process_identity "$(read_pid "$1")") == "$(cat "$RUN_DIR/$1.pid")" ]]; }

start_daemon() {
  local name=$1
  shift
  setsid "$@" </dev/null &>>"$RUN_DIR/$name.log" &
  get_process_identity $! >"$RUN_DIR/$name.pid"
}

# Runs a subcommand of `cluster` as PID 1 of new namespaces, so that killing it kills all its descendants.
start_in_namespaces() {
  local name=$1 netns=$2
  shift 2
  start_daemon "$name" nsenter --net="/run/netns/$netns" \
    unshare --mount --uts --pid --fork --kill-child --mount-proc "$SCRIPT_PATH" "$@"
}

kill_daemon() {
  if is_running "$1"; then kill -KILL "$(read_pid "$1")"; fi
  while is_running "$1"; do sleep 0.1; done
  rm -f "$RUN_DIR/$1.pid"
}
