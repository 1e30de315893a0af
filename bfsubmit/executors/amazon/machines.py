"""Which instance type, image, disks and network a job gets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from bfsubmit import units
from bfsubmit.errors import ConfigError, Refusal
from bfsubmit.execution.job import Resources
from bfsubmit.executors.amazon.api import Api
from bfsubmit.slicing import sliced

_TYPES_A_REQUEST = 100
GIB = 2**30


@attrs.frozen(order=True)
class InstanceType:
    """The order is that of size. GPUs count first, because they cost most."""

    gpus: int
    cpus: int
    memory: int
    name: str = attrs.field(order=False)

    def __str__(self) -> str:
        return f"{self.name} ({_size(self.cpus, self.memory, self.gpus)})"


def describe_types(ec2: Api, names: Sequence[str]) -> list[InstanceType]:
    """Smallest first, and equal ones in the site's order."""
    found: dict[str, InstanceType] = {}
    for some in sliced(names, _TYPES_A_REQUEST):
        for page in ec2.pages("describe_instance_types", InstanceTypes=some):
            found |= {
                facts["InstanceType"]: _instance_type(facts) for facts in page["InstanceTypes"]
            }
    if missing := [name for name in names if name not in found]:
        raise ConfigError(f"This region has no {', '.join(missing)}: change instance_types.")
    return sorted(found[name] for name in names)


def smallest_fit(types: Sequence[InstanceType], resources: Resources) -> InstanceType:
    cpus, memory, gpus = resources.cpus or 1, resources.total_memory or 0, resources.gpus or 0
    for kind in types:
        if kind.cpus >= cpus and kind.memory >= memory and kind.gpus >= gpus:
            return kind
    raise Refusal(
        f"No instance type has {_size(cpus, memory, gpus)}. Ask for less, or for an addition to "
        f"instance_types: {', '.join(map(str, types))}."
    )


def source(
    ec2: Api,
    *,
    image: str | None,
    template: str | None,
    root_size: int | None,
    subnet: str | None,
    security_groups: Sequence[str],
) -> dict[str, Any]:
    """The part of a launch request in which the options beat the template."""
    request: dict[str, Any] = {}
    settings: Mapping[str, Any] = {}
    if template:
        which = {
            "LaunchTemplateId" if template.startswith("lt-") else "LaunchTemplateName": template
        }
        (version,) = ec2.call(
            "describe_launch_template_versions", **which, Versions=["$Default"], ResolveAlias=True
        )["LaunchTemplateVersions"]
        request["LaunchTemplate"] = which | {"Version": str(version["VersionNumber"])}
        settings = version["LaunchTemplateData"]
        _check_template(template, settings)
    if not (image := image or settings.get("ImageId")):
        raise ConfigError(f"The launch template {template} names no image: give image.")
    if not (found := ec2.call("describe_images", ImageIds=[image])["Images"]):
        raise ConfigError(f"This region has no image {image}: give another.")
    mappings = _disks(found[0], settings.get("BlockDeviceMappings", ()), root_size)
    request |= _network(settings.get("NetworkInterfaces", ()), subnet, security_groups)
    return request | {"ImageId": image, "BlockDeviceMappings": mappings}


def _network(
    interfaces: Sequence[dict[str, Any]], subnet: str | None, groups: Sequence[str]
) -> dict[str, Any]:
    """If a template has interfaces, EC2 takes a subnet or groups only as a part of those."""
    if not interfaces:
        return {"SubnetId": subnet, "SecurityGroupIds": list(groups)}
    ours = {key: value for key, value in (("SubnetId", subnet), ("Groups", list(groups))) if value}
    return {"NetworkInterfaces": [interface | ours for interface in interfaces]} if ours else {}


def _check_template(name: str, settings: Mapping[str, Any]) -> None:
    if settings.get("DisableApiTermination"):
        raise ConfigError(f"The launch template {name} forbids termination: turn that off.")
    if settings.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
        # A request cannot undo it, and a persistent spot request would launch again and again.
        raise ConfigError(f"The launch template {name} asks for spot: set spot = true instead.")


def _disks(
    image: Mapping[str, Any], from_template: Iterable[Mapping[str, Any]], root_size: int | None
) -> list[dict[str, Any]]:
    """Mappings by which every EBS volume is encrypted, and goes with its instance."""
    volumes: dict[str, dict[str, Any]] = {
        mapping["DeviceName"]: {"VolumeSize": mapping["Ebs"]["VolumeSize"]}
        for mapping in image["BlockDeviceMappings"]
        if "Ebs" in mapping
    }
    for mapping in from_template:
        if "Ebs" in mapping:
            volumes[mapping["DeviceName"]] = dict(mapping["Ebs"])
        else:
            volumes.pop(mapping["DeviceName"], None)
    if root_size:
        volumes.setdefault(image["RootDeviceName"], {})["VolumeSize"] = -(-root_size // GIB)
    return [
        {"DeviceName": device, "Ebs": settings | {"Encrypted": True, "DeleteOnTermination": True}}
        for device, settings in volumes.items()
    ]


def _instance_type(facts: Mapping[str, Any]) -> InstanceType:
    return InstanceType(
        gpus=sum(gpu["Count"] for gpu in facts.get("GpuInfo", {}).get("Gpus", ())),
        cpus=facts["VCpuInfo"]["DefaultVCpus"],
        memory=facts["MemoryInfo"]["SizeInMiB"] * units.MIB,
        name=facts["InstanceType"],
    )


def _size(cpus: int, memory: int, gpus: int) -> str:
    parts = {f"{cpus} CPU": cpus, units.format_size(memory): memory, f"{gpus} GPU": gpus}
    return ", ".join(text for text, amount in parts.items() if amount)
