"""The ordering rules and the events of the operator's object cache."""

import msgspec

from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.types import labels
from sparkish.controller.types.objects import Node, Pod, SparkishApp
from tests.unit.controller.harness import APP_UID, CONFIG, build_app, build_metadata, build_node

APP = msgspec.convert(build_app(), SparkishApp)


def build_pod(uid, version, namespace="team"):
    metadata = build_metadata(uid, uid=uid, resourceVersion=str(version), namespace=namespace)
    return msgspec.convert({"metadata": metadata | {"labels": {labels.APP_UID_LABEL: APP_UID}}}, Pod)


def get_child_versions(store):
    return {child.uid: child.resource_version for child in store.get_children(APP)}


def test_stale_event_neither_replaces_a_newer_object_nor_restores_a_deleted_one():
    store = ClusterStore(CONFIG)
    store.put_object(build_pod("a", 10))
    store.remove_object("b")

    store.put_object(build_pod("a", 9))
    store.put_object(build_pod("b", 11))

    assert get_child_versions(store) == {"a": 10}


def test_relist_removes_missing_objects_unless_they_are_newer_than_the_list():
    store = ClusterStore(CONFIG)
    for kube_object in (
        APP,
        build_pod("listed", 1),
        build_pod("missed-deletion", 2),
        build_pod("just-created", 30),
    ):
        store.put_object(kube_object)

    store.remove_unlisted_objects(Pod, "", {"listed"}, list_version=20)

    assert list(get_child_versions(store)) == ["listed", "just-created"]
    assert store.get_app(APP_UID) == APP


def test_labelled_pod_in_another_namespace_is_not_a_child():
    store = ClusterStore(CONFIG)

    store.put_object(build_pod("a", 1, namespace="other"))

    assert get_child_versions(store) == {}


def test_node_heartbeat_emits_no_event_but_a_zone_change_does():
    store, changes = ClusterStore(CONFIG), []
    store.add_event_handler(lambda *change: changes.append(change))

    for zone in "aab":
        node = build_node("n1", zone)
        node["metadata"]["uid"] = "n1"
        store.put_object(msgspec.convert(node, Node))
        assert store.get_topology().zones_by_host == {"host-n1": zone}

    assert len(changes) == 2
