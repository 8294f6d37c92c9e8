"""Gives the new cloud what the checks boot from. Each step can be taken again."""

from pathlib import Path

from commands import BIN, OPENSTACK, openstack, run, wait_for

HOST, OTHER_HOST = "compute", "other"
RAM_MIB = 128
OTHER_STATE = Path("/opt/stack/data/nova/other")
OTHER_CONF = f"""[DEFAULT]
host = {OTHER_HOST}
compute_driver = fake.SmallFakeDriver
state_path = {OTHER_STATE}
"""


def ensure(kind, name, arguments):
    """Return the ID of a resource, which is created unless it exists."""
    found = [row["ID"] for row in openstack(f"{kind} list") if row["Name"] == name]
    return found[0] if found else openstack(f"{kind} create {arguments} {name}")["id"]


def add_provider_network():
    ensure("network", "provider", "--provider-network-type flat --provider-physical-network public")
    ensure("subnet", "provider", "--network provider --subnet-range 198.51.100.0/24 --no-dhcp")


def add_images():
    """Add the lab's guest, which fills 96 MiB and then idles or spins."""
    kernel = ensure("image", "kernel", "--file /opt/test/guest.elf")
    Path("/tmp/blank").write_bytes(bytes(1 << 20))
    for work in ("idle", "spin"):
        properties = f"--property kernel_id={kernel} --property 'os_command_line=96 {work}'"
        ensure("image", work, f"--file /tmp/blank {properties}")


def add_flavors():
    ensure("flavor", "plain", f"--ram {RAM_MIB} --disk 1")
    for locality in ("preferred", "required"):
        specs = f"--property vnuioa:workload=io --property vnuioa:locality={locality}"
        ensure("flavor", locality, f"--ram {RAM_MIB} --disk 1 {specs}")


def add_other_host():
    """Add a host with Nova's fake driver and no agent, since Nova does not weigh a lone host."""
    if run("systemctl is-active other-compute", check=False) != "active":
        OTHER_STATE.mkdir(exist_ok=True)
        (OTHER_STATE / "nova.conf").write_text(OTHER_CONF)
        files = f"--config-file /etc/nova/nova-cpu.conf --config-file {OTHER_STATE}/nova.conf"
        run(f"sudo systemd-run --collect -u other-compute --uid stack {BIN}/nova-compute {files}")

    def has_inventory():
        candidates = "allocation candidate list --resource VCPU=1"
        return len(openstack(f"--os-placement-api-version 1.29 {candidates}")) == 2

    wait_for("both hosts in placement", has_inventory)
    run(f"{BIN}/nova-manage cell_v2 discover_hosts")


def delete_servers():
    for row in openstack("server list --no-name-lookup"):
        run(f"{OPENSTACK} server delete --wait {row['ID']}")


def boot(flavor, image, options):
    """Boot a server named after its flavor, and return it once it is built or has failed."""
    create = f"server create --image {image} --flavor {flavor} {options} {flavor}"
    uuid = openstack(f"--os-compute-api-version 2.90 {create}")["id"]

    def built():
        server = openstack(f"server show {uuid}")
        return server["status"] != "BUILD" and server

    return wait_for("the server to be built", built)
