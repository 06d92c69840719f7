# The control plane's components, the image registry, and the credentials for both.

write_kubeconfig() {
  local file=$1 host=$2 token=$3
  cat >"$file" <<EOT
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$host:$API_PORT", certificate-authority: $RUN_DIR/pki/ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
EOT
}

write_credentials() (
  umask 077
  token=$(openssl rand -hex 16)
  mkdir -p "$RUN_DIR/pki"
  cd "$RUN_DIR/pki"
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=test-ca -keyout ca.key -out ca.crt \
    -addext keyUsage=critical,keyCertSign 2>/dev/null
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kube-apiserver -keyout api.key -out api.crt \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:127.0.0.1,IP:$API_IP,IP:10.79.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens.csv
  write_kubeconfig "$RUN_DIR/kubeconfig" 127.0.0.1 "$token"
  write_kubeconfig "$RUN_DIR/kubeconfig-lan" "$API_IP" "$token"
)

run_control_plane() {
  local pki=$RUN_DIR/pki config=$RUN_DIR/kubeconfig-lan
  cat >"$RUN_DIR/registry.yaml" <<EOT
version: 0.1
storage: {filesystem: {rootdirectory: $RUN_DIR/registry}}
http: {addr: "$REGISTRY"}
EOT
  docker-registry serve "$RUN_DIR/registry.yaml" &>"$RUN_DIR/registry.log" &

  # In memory, so that image builds on the same disk do not stall the API.
  mkdir -p "$RUN_DIR/etcd"
  mount -t tmpfs -o mode=700 tmpfs "$RUN_DIR/etcd"
  etcd --data-dir "$RUN_DIR/etcd" &>"$RUN_DIR/etcd.log" &
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$API_IP" --secure-port "$API_PORT" \
    --tls-cert-file "$pki/api.crt" --tls-private-key-file "$pki/api.key" --token-auth-file "$pki/tokens.csv" \
    --authorization-mode RBAC --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-cluster-ip-range 10.79.0.0/16 --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$pki/api.key" \
    --service-account-signing-key-file "$pki/api.key" --profiling=false &>"$RUN_DIR/apiserver.log" &
  socat "UNIX-LISTEN:$RUN_DIR/api.sock,fork,backlog=256" "TCP:$API_IP:$API_PORT,nodelay" &
  wait_until "the API server" run_kubectl get --raw /readyz

  kube-controller-manager --kubeconfig "$config" --leader-elect=false --secure-port 0 --root-ca-file "$pki/ca.crt" \
    --service-account-private-key-file "$pki/api.key" &>"$RUN_DIR/controller-manager.log" &
  kube-scheduler --kubeconfig "$config" --leader-elect=false --secure-port 0 &>"$RUN_DIR/scheduler.log" &
  cat >"$RUN_DIR/Corefile" <<EOT
.:53 {
  bind $API_IP
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $config test
  }
}
EOT
  coredns -conf "$RUN_DIR/Corefile" &>"$RUN_DIR/coredns.log" &
  wait
}

start_control_plane() {
  write_credentials
  start_in_namespaces control "$LAN_NAMESPACE" _control
  start_daemon relay socat "TCP-LISTEN:$API_PORT,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=256" \
    "UNIX-CONNECT:$RUN_DIR/api.sock"
  wait_until "the API server" run_kubectl get --raw /readyz
}
