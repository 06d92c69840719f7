"""The operator's ports, and its configuration file as the Helm chart renders it."""

from msgspec import Struct, field

from sparkish.controller.types.spec import CommonPodFields

GATEWAY_PORT = 7077
HTTP_PORT = 8080


class LeaderElectionConfig(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """The Lease and the candidates' pods, which are in the operator's namespace."""

    lease_name: str
    lease_duration_seconds: int = 10
    # The label selector of the operator's pods.
    pod_selector: str


class HistoryConfig(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """Where drivers keep their logs. The operator passes it on, and never opens the location itself."""

    # A storage URL or a path in the driver pods, without a trailing slash.
    location: str
    endpoint: str = ""
    # A Secret in each app's namespace, whose keys are environment variables for the upload.
    secret_name: str = ""


class OperatorConfig(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """The decoded configuration file. It does not change while the operator runs."""

    # The namespace and the name of the Secret that holds the certificate authority.
    namespace: str
    authority_secret: str
    # The `host:port` of the operator's Service, to which pods connect.
    address: str
    # The watched namespaces. Empty means all namespaces.
    namespaces: list[str] = []
    # The image of an app that does not set `spec.image`.
    executor_image: str
    image_pull_policy: str | None = None
    # The node labels whose values are Spark's host and rack names.
    host_label: str = "kubernetes.io/hostname"
    rack_label: str = "topology.kubernetes.io/zone"
    # How many placeholder pods may show the demand of waiting apps to a node autoscaler.
    max_placeholder_pods: int = 500
    # None with one replica, which leads without an election.
    leader_election: LeaderElectionConfig | None = None
    history: HistoryConfig | None = None
    pod_defaults: CommonPodFields = field(default_factory=CommonPodFields)
