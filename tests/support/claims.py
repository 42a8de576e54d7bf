"""Manifests of devices and volumes, and of claims on them."""

from podsteward.kube import resources

HOST = "kubernetes.io/hostname"
VOLUME = {"accessModes": ["ReadWriteOnce"]}


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, driver, **spec):
    spec = {"selectors": cel(f"device.driver == '{driver}'")} | spec
    return resources.DEVICE_CLASSES, {"name": name}, {"spec": spec}


def device(model="a", **fields):
    return {"attributes": {"model": {"string": model}}} | fields


def resource_slice(driver, node, devices, **spec):
    spec = {
        "driver": driver,
        "pool": {"name": node or "shared", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"d{n}"} | each for n, each in enumerate(devices)],
        **({"nodeName": node} if node else {"allNodes": True}),
    } | spec
    return resources.RESOURCE_SLICES, {"name": f"{node or 'shared'}.{driver}"}, {"spec": spec}


def wish(class_name, count=1, model=None, driver="", **fields):
    size = {"allocationMode": "All"} if count == "all" else {"count": count}
    chosen = cel(f"device.attributes['{driver}'].model == '{model}'") if model else []
    return {"deviceClassName": class_name, "selectors": chosen} | size | fields


def devices(*wishes, **fields):
    """One request, with several wishes as its alternatives."""
    named = [{"name": f"w{n}"} | each for n, each in enumerate(wishes)]
    request = {"firstAvailable": named} if wishes[1:] else {"exactly": wishes[0]}
    return {"devices": {"requests": [{"name": "r"} | request]} | fields}


def claim_template(name, spec):
    return resources.CLAIM_TEMPLATES, {"name": name}, {"spec": {"spec": spec}}


def claiming(template=None, *, shared=None):
    """A pod's fields."""
    source = {"resourceClaimName": shared} if shared else {"resourceClaimTemplateName": template}
    return {"resourceClaims": [{"name": "c"} | source]}


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return resources.STORAGE_CLASSES, {"name": name}, fields


def volume(name, class_name, *, node=None, driver="test", **spec):
    here = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}} if node else {}
    spec |= {"capacity": {"storage": "1Gi"}, "csi": {"driver": driver, "volumeHandle": name}}
    return (
        resources.PERSISTENT_VOLUMES,
        {"name": name},
        {"spec": VOLUME | spec | {"storageClassName": class_name}},
    )


def volume_claim(name, class_name, **spec):
    spec |= {"resources": {"requests": {"storage": "1Gi"}}, "storageClassName": class_name}
    return resources.PERSISTENT_VOLUME_CLAIMS, {"name": name}, {"spec": VOLUME | spec}


def csi_node(node, driver, limit):
    drivers = [{"name": driver, "nodeID": node, "allocatable": {"count": limit}}]
    return resources.CSI_NODES, {"name": node}, {"spec": {"drivers": drivers}}


def mounting(claim):
    return {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]}


def claim(name, spec, *taken, by=""):
    results = [{"request": "r", "driver": "d.io", "pool": pool, "device": d} for pool, d in taken]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": by}]}
    return (
        resources.RESOURCE_CLAIMS,
        {"name": name},
        {"spec": spec, "status": status if taken else {}},
    )
