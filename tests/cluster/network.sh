# One bridge joins the control plane and the nodes. Pods are 10.78.NODE.0/24, Services 10.79.0.0/16.

create_network() {
  local n peer node
  ip netns add "$LAN_NAMESPACE"
  ip -n "$LAN_NAMESPACE" link add br0 type bridge
  ip -n "$LAN_NAMESPACE" addr add "$API_IP/24" dev br0
  ip -n "$LAN_NAMESPACE" link set br0 up
  ip -n "$LAN_NAMESPACE" link set lo up
  for n in $(list_node_numbers); do
    node=$CLUSTER_NAME-node$n
    ip netns add "$node"
    ip -n "$LAN_NAMESPACE" link add "node$n" type veth peer name eth0 netns "$node"
    ip -n "$LAN_NAMESPACE" link set "node$n" master br0 up
    ip -n "$LAN_NAMESPACE" route add "10.78.$n.0/24" via "$(get_node_ip "$n")"
    ip -n "$node" addr add "$(get_node_ip "$n")/24" dev eth0
    ip -n "$node" link set eth0 up
    ip -n "$node" link set lo up
    ip -n "$node" route add default via "$API_IP"
    for peer in $(list_node_numbers); do
      [[ $peer == "$n" ]] || ip -n "$node" route add "10.78.$peer.0/24" via "$(get_node_ip "$peer")"
    done
  done
  ip -n "$LAN_NAMESPACE" route add 10.79.0.0/16 via "$(get_node_ip 1)"
}

remove_network() {
  local path
  for path in "/run/netns/$CLUSTER_NAME"-*; do
    [[ ! -e $path ]] || ip netns del "${path##*/}"
  done
}
