"""The command lines of etcd, the API server, the controller manager and the scheduler."""

import subprocess

from podsteward.sandbox.layout import SERVICES, Layout


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def etcd(layout: Layout) -> list[str]:
    program = layout.programs["etcd"]
    clients, peers = (
        f"http://127.0.0.1:{port}" for port in (layout.etcd_port, layout.etcd_peer_port)
    )
    # Without progress notifications, the watch cache of a quiet resource never catches up.
    usage = subprocess.run([program, "--help"], capture_output=True, text=True)
    stable = "--watch-progress-notify-interval" in usage.stdout + usage.stderr
    return [
        program,
        f"--{'' if stable else 'experimental-'}watch-progress-notify-interval=1s",
        *_flags(
            data_dir=layout.state / "etcd",
            logger="zap",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        ),
    ]


def api_server(layout: Layout) -> list[str]:
    return [
        layout.programs["kube-apiserver"],
        *_flags(
            etcd_servers=f"http://127.0.0.1:{layout.etcd_port}",
            bind_address=layout.host,
            advertise_address=layout.host,
            secure_port=layout.api_port,
            # Endpoints may not hold a loopback address, so the `kubernetes` Service goes without.
            endpoint_reconciler_type="lease" if layout.real else "none",
            service_cluster_ip_range=f"{SERVICES}.0/24",
            tls_cert_file=layout.pki / "apiserver.crt",
            tls_private_key_file=layout.pki / "apiserver.key",
            client_ca_file=layout.pki / "ca.crt",
            authorization_mode="Node,RBAC",
            enable_admission_plugins="NodeRestriction",
            allow_privileged="true",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=layout.pki / "sa.key",
            service_account_signing_key_file=layout.pki / "sa.key",
            kubelet_client_certificate=layout.pki / "admin.crt",
            kubelet_client_key=layout.pki / "admin.key",
            kubelet_preferred_address_types="InternalIP",
        ),
    ]


def controller_manager(layout: Layout) -> list[str]:
    return [
        layout.programs["kube-controller-manager"],
        *_flags(
            kubeconfig=layout.kubeconfig("controller-manager"),
            secure_port=0,
            leader_elect="false",
            use_service_account_credentials="true",  # So that webhooks see the real callers.
            service_account_private_key_file=layout.pki / "sa.key",
            root_ca_file=layout.pki / "ca.crt",
            flex_volume_plugin_dir=layout.state / "flexvolume",
        ),
    ]


def scheduler(layout: Layout) -> list[str]:
    flags = _flags(kubeconfig=layout.kubeconfig("scheduler"), secure_port=0, leader_elect="false")
    return [layout.programs["kube-scheduler"], *flags]
