"""Redis Cluster and Sentinel, with the URLs that docs/storage.md gives."""

import signal
from contextlib import ExitStack

from tests.rounding import same
from tests.servers import Service, Valkey, free_port, wait_until
from tests.service.helpers import ALWAYS_LOCAL, add, classify, create, files, names, ok, refused


def hosts(servers):
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)


def start_cluster(stack, folder, *lines):
    nodes, buses = [], [free_port() for _ in range(3)]
    for index, bus in enumerate(buses):
        node = stack.enter_context(
            Valkey(folder / f"node{index}", "cluster-enabled yes", f"cluster-port {bus}", *lines)
        )
        slots = (index * 16384 // 3, (index + 1) * 16384 // 3 - 1)
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        nodes.append(node)
    for node, bus in zip(nodes[1:], buses[1:], strict=True):
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
    return nodes


def test_a_cluster_of_three_serves_every_route_and_outlasts_a_node(tmp_path, tiny):
    with ExitStack() as stack:
        nodes = start_cluster(stack, tmp_path)
        url = f"redis+cluster://{hosts(nodes)}"
        client = stack.enter_context(
            Service(tmp_path, checkpoint=tiny, redis_url=url, quota_bytes="1GB")
        ).client
        wait_until(lambda: client.get("/readyz").is_success)

        paths = [f"/episodes/e{number}" for number in range(8)]
        for path in paths:
            ok(client.put(path, files=files()), 201)
            ok(add(client, path, "new", 1))
            ok(client.patch(path, json={"ttl_seconds": 1000}))
            ok(client.delete(f"{path}/support?label=cross"))
            assert client.get(f"{path}/export").is_success
        answers = [classify(client, path, tau0=ALWAYS_LOCAL) for path in paths]
        assert len(ok(client.get("/episodes"))["episodes"]) == 8
        assert all(node.client.dbsize() for node in nodes)

        nodes[1].kill()
        wait_until(lambda: client.get("/readyz").status_code == 503)
        refused(client.get("/episodes"), 503, "store_unavailable")
        nodes[1].start()
        wait_until(lambda: client.get("/readyz").is_success)
        assert [classify(client, path, tau0=ALWAYS_LOCAL) for path in paths] == same(answers)
        assert [client.delete(path).status_code for path in paths] == [204] * 8
        assert [node.client.dbsize() for node in nodes] == [0, 0, 0]


def test_after_a_sentinel_failover_the_replicated_episodes_are_served_and_changed(tmp_path, tiny):
    with ExitStack() as stack:
        primary = stack.enter_context(Valkey(tmp_path / "primary", "repl-diskless-sync-delay 0"))
        replica = stack.enter_context(Valkey(tmp_path / "replica", f"replicaof 127.0.0.1 {primary.port}"))
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        watch = (f"sentinel monitor main 127.0.0.1 {primary.port} 1", "sentinel failover-timeout main 5000")
        sentinel = stack.enter_context(Valkey(tmp_path / "sentinel", *watch, sentinel=True))
        absent = Valkey(tmp_path / "absent")  # a sentinel that is down is passed over
        url = f"redis+sentinel://{hosts([absent, sentinel])}/main/2"
        client = stack.enter_context(Service(tmp_path, checkpoint=tiny, redis_url=url)).client

        path = create(client)
        answers = classify(client, path)
        assert "db2" in primary.client.info()
        primary.client.set("marker", 1)
        wait_until(lambda: replica.client.get("marker") and sentinel.client.sentinel_slaves("main"))
        primary.kill()
        refused(client.get(path), 503, "store_unavailable")
        sentinel.client.sentinel_set("main", "down-after-milliseconds", 2000)

        wait_until(lambda: client.get("/readyz").is_success)
        assert classify(client, path) == same(answers)
        assert names(ok(add(client, path, "after", 1)))["after"] == ["1"]


PATIENT = {"redis_timeout_seconds": 2.5}  # longer than the 2 s that /readyz waits, as the default is


def test_a_hung_sentinel_and_a_frozen_primary_are_passed_over(tmp_path, tiny):
    with ExitStack() as stack:
        primary = stack.enter_context(Valkey(tmp_path / "primary", "repl-diskless-sync-delay 0"))
        replica = stack.enter_context(Valkey(tmp_path / "replica", f"replicaof 127.0.0.1 {primary.port}"))
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        watch = (f"sentinel monitor main 127.0.0.1 {primary.port} 1", "sentinel failover-timeout main 2000")
        first, *others = (
            stack.enter_context(Valkey(tmp_path / name, *watch, sentinel=True)) for name in "abc"
        )
        url = f"redis+sentinel://{hosts([first, *others])}/main"
        client = stack.enter_context(Service(tmp_path, checkpoint=tiny, redis_url=url, **PATIENT)).client
        path = create(client)
        assert primary.client.set("marker", 1)
        wait_until(
            lambda: replica.client.get("marker") and all(s.client.sentinel_slaves("main") for s in others)
        )

        first.process.send_signal(signal.SIGSTOP)
        primary.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: client.get("/readyz").status_code == 503)
        others[0].client.sentinel_set("main", "down-after-milliseconds", 1000)

        wait_until(lambda: client.get("/readyz").is_success, 90)
        assert names(ok(add(client, path, "after", 1)))["after"] == ["1"]


def test_a_frozen_cluster_primary_is_passed_over_once_its_replica_leads(tmp_path, tiny):
    with ExitStack() as stack:
        lines = ("cluster-node-timeout 2000", "repl-diskless-sync-delay 0")
        nodes, bus = start_cluster(stack, tmp_path, *lines), free_port()
        spare = stack.enter_context(
            Valkey(tmp_path / "spare", "cluster-enabled yes", f"cluster-port {bus}", *lines)
        )
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", spare.port, bus)
        url = f"redis+cluster://{hosts(nodes)}"
        client = stack.enter_context(Service(tmp_path, checkpoint=tiny, redis_url=url, **PATIENT)).client
        leader = nodes[0].client.execute_command("CLUSTER", "MYID")
        wait_until(lambda: leader in spare.client.execute_command("CLUSTER", "NODES"))
        spare.client.execute_command("CLUSTER", "REPLICATE", leader)
        wait_until(lambda: spare.client.info().get("master_link_status") == "up")
        wait_until(lambda: all(b"slave" in node.client.execute_command("CLUSTER", "NODES") for node in nodes))
        wait_until(lambda: client.get("/readyz").is_success)
        paths = [f"/episodes/e{number}" for number in range(8)]
        for path in paths:
            ok(client.put(path, files=files()), 201)
        wait_until(lambda: spare.client.dbsize() == nodes[0].client.dbsize() > 0)

        nodes[0].process.send_signal(signal.SIGSTOP)
        wait_until(lambda: client.get("/readyz").status_code == 503)
        wait_until(lambda: client.get("/readyz").is_success, 90)
        assert [ok(add(client, path, "after", 1))["image_count"] for path in paths] == [5] * 8
