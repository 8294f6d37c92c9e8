"""After stack.sh, on the controller: boots servers, and checks how they are placed and moved."""

import ast
import http.client
import json
import re
import time

import cloud
from commands import AGENT, expect, journal, on_compute, openstack, run, say, vnuioa, wait_for

SCHEDULER = "devstack@n-sch"
DOMAIN = "OS-EXT-SRV-ATTR:instance_name"
NIC_NODE = 1
CPUS_PER_NODE = 2
FIRMWARE_S = 120


def check_validator():
    # `openstack flavor set` asks for a microversion from before Nova validated extra specs.
    headers = {
        "Content-Type": "application/json",
        "OpenStack-API-Version": "compute 2.86",
        "X-Auth-Token": openstack("token issue")["id"],
    }
    body = json.dumps({"extra_specs": {"vnuioa:workload": "nonsense"}})
    api = http.client.HTTPConnection("127.0.0.1")
    api.request("POST", "/compute/v2.1/flavors/1/os-extra_specs", body, headers)
    response = api.getresponse()
    answer = response.read().decode()
    refused = response.status == 400 and "nonsense" in answer
    expect("nova-api refuses a bad extra spec", refused, answer)


def report_after(moment):
    """Wait for the host's report to be newer than a moment, and return it."""

    def report():
        asked = time.time()
        hosts = vnuioa("fleet --os-cloud devstack-admin", run)["hosts"]
        (ours,) = (host for host in hosts if host["host"] == cloud.HOST)
        say(ours)
        return ours["state"] == "fresh" and asked - ours["age_s"] > moment and ours

    return wait_for("a report in placement", report)


def check_filter():
    server = cloud.boot("required", "idle", "--network provider")
    counts = re.findall(r"Filter (\w+) returned (\d+) host", journal(SCHEDULER))[-2:]
    rejected_one = [count for _, count in counts] == ["2", "1"]
    ours_did = rejected_one and counts[1][0] == "LocalityFilter"
    expect("our filter rejected one of two hosts", ours_did, counts)
    where = server["status"], server["OS-EXT-SRV-ATTR:host"], server.get("fault")
    expect("the server runs on the agent's host", where[:2] == ("ACTIVE", cloud.HOST), where)
    return server


def check_weigher():
    server = cloud.boot("preferred", "idle", "--nic none")
    expect("a server that may go anywhere runs", server["status"] == "ACTIVE", server["status"])
    logged = re.findall(r"LocalityWeigher: raw weights (\{.*?\})", journal(SCHEDULER))
    weights = ast.literal_eval(logged[-1]) if logged else {}
    # It gives 0 unless it has read a report.
    scored = weights.get((cloud.HOST, cloud.HOST), 0) > 0.5
    expect("our weigher scored the host by its report", scored, weights)


def wait_until_ready(server):
    console = f"/opt/stack/data/nova/instances/{server['id']}/console.log"
    began = time.monotonic()

    def ready():
        nonlocal began
        if text := on_compute(f"cat {console}"):
            return "READY" in text
        if time.monotonic() > began + FIRMWARE_S:  # Nested in an emulator, it can hang there.
            on_compute(f"virsh reset {server[DOMAIN]}")
            began = time.monotonic()
        return False

    wait_for("the guest to fill its RAM", ready)
    return console


def kernel_view(server):
    """Return a guest's process, the share of its RAM on each node, and the CPUs that it may use."""
    command = f"python3 -S /opt/test/kernel_view.py {server[DOMAIN]} {cloud.RAM_MIB}"
    view = json.loads(on_compute(command))
    pages = view["ram_pages"]
    shares = {int(node): count / sum(pages.values()) for node, count in pages.items()}
    return view["pid"], shares, {cpu for thread in view["threads"] for cpu in thread["allowed"]}


def cpus_of(node):
    return set(range(node * CPUS_PER_NODE, (node + 1) * CPUS_PER_NODE))


def check_home(server):
    wait_until_ready(server)

    def homed():
        guests = vnuioa("status")["instances"]
        say(guests)
        return any(g["uuid"] == server["id"] and g["home"] == [NIC_NODE] for g in guests)

    wait_for("the agent to show the guest at home beside its NIC", homed)

    def moved():
        move = vnuioa(f"explain {server['id']}")["last_move"]
        say(move)
        return move and move["status"] == "done"

    wait_for("the agent to have put it there", moved)
    _, shares, _ = kernel_view(server)
    expect("the kernel has its RAM on the NIC's node", shares.get(NIC_NODE, 0) >= 0.95, shares)
    say(on_compute("sudo vnuioa status"))


def check_overload():
    """A busy guest and a busy process of the host's fill a node's two CPUs."""
    cloud.delete_servers()
    server = cloud.boot("plain", "spin", f"--nic none --host {cloud.HOST}")
    console = wait_until_ready(server)
    pid, shares, _ = kernel_view(server)
    source = max(shares, key=shares.get)
    expect("the busy guest starts with its RAM on one node", shares[source] >= 0.95, shares)
    wait_for("a lease beside its RAM", lambda: kernel_view(server)[2] == cpus_of(source))
    spin = f"taskset -c {min(cpus_of(source))} sh -c 'while :; do :; done'"
    on_compute(f"systemd-run --quiet --collect --unit=overload {spin}")

    def moved():
        moves = vnuioa(f"history {server['id']}")["moves"]
        say(moves)
        return [m for m in moves if m["copied_mib"] and m["status"] == "done"]

    try:
        move = wait_for("the agent to copy the guest", moved)[0]
        (target,) = move["memory_nodes"]
        relieves = target != source and move["reason"].startswith(f"node {source} has")
        expect("the move relieves the overloaded node", relieves, move)
        wait_for("a lease there", lambda: kernel_view(server)[2] == cpus_of(target))
        same_pid, shares, _ = kernel_view(server)
    finally:
        on_compute("systemctl stop overload")
    expect("the kernel has its RAM there", shares.get(target, 0) >= 0.95, shares)

    def passes():
        return int(on_compute(f"grep -c CHECKED {console}"))

    before = passes()
    wait_for("the guest to check all its RAM again", lambda: passes() >= before + 2)
    said = set(on_compute(f"cat {console}").split())
    expect("it has run on unharmed", same_pid == pid and "CORRUPT" not in said, said)


def check_doctor():
    """Emulated nodes are equally fast, and the management NIC is on none, so those two warn."""
    checks = json.loads(on_compute("vnuioa doctor -f json || true"))["checks"]
    found = {(c["name"], c["result"]) for c in checks if c["result"] != "success"}
    expected = {("nodes", "warning"), ("NIC nodes", "warning")}
    expect("doctor finds nothing else", checks and found <= expected, found)


def check_logs():
    for unit, where in ((AGENT, on_compute), (SCHEDULER, run)):
        log = journal(unit, where)
        errors = re.findall(r"(?:ERROR|CRITICAL) vnuioa.*", log)
        expect(f"{unit} has a log, with no error of ours", log and not errors, errors)


def main():
    began = time.time()
    # Otherwise the kernel's own copies could pass for the agent's.
    on_compute("sysctl kernel.numa_balancing=0")
    cloud.delete_servers()
    cloud.add_provider_network()
    cloud.add_images()
    cloud.add_flavors()
    check_validator()
    cloud.add_other_host()
    report = report_after(began)
    expect("the agent reports that it enforces", report["enforcing"], report)

    server = check_filter()
    booted = time.time()
    check_home(server)
    report = report_after(booted)
    expect("the report counts the guest", report["vcpus"] >= 1, report)
    check_weigher()
    check_overload()
    check_doctor()
    check_logs()


if __name__ == "__main__":
    main()
