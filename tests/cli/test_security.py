"""Every command on a broker that wants TLS, a client certificate, a login and the ACLs of docs/operations.md."""

import json
import subprocess

import pytest
from kafka import admin as kafka

from liverecall.cli.broker import Broker, free_port
from tests.harness.deployment import Deployment, wait_for
from tests.support import ITEMS, click, command, lists_in, succeeds

PASSWORD = "open-sesame"
MODULES = "org.apache.kafka.common.security"
INPUTS = ("clicks", "items", "users")
# What each login may read and write. A name that ends in a dash is a prefix.
RIGHTS = {
    "worker": ((*INPUTS, "shop-"), ("recalls", "recalls-fallback", "clicks-rejected", "shop-")),
    "trainer": ((*INPUTS, "shop-catalogue"), ()),
    "produce": ((), INPUTS),
    "subscribe": (("recalls",), ()),
    "inspect": (("shop-users-changelog", "shop-catalogue", "items", "users"), ()),
}


def allow(login, operation, kind, name):
    pattern = kafka.ACLResourcePatternType["PREFIXED" if name.endswith("-") else "LITERAL"]
    resource = kafka.ResourcePattern(kafka.ResourceType[kind], name, pattern)
    return kafka.ACL(f"User:{login}", "*", kafka.ACLOperation[operation], kafka.ACLPermissionType.ALLOW, resource)


def acls():
    yield from (allow("worker", "READ", "GROUP", "shop"), allow("worker", "WRITE", "TRANSACTIONAL_ID", "shop-"))
    for login, (read, written) in RIGHTS.items():
        yield from (allow(login, "READ", "TOPIC", topic) for topic in read)
        yield from (allow(login, "WRITE", "TOPIC", topic) for topic in written)
        for topic in (*read, *written) if login != "inspect" else ():
            yield from (allow(login, operation, "TOPIC", topic) for operation in ("DESCRIBE_CONFIGS", "CREATE"))


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A deployment whose own clients use an open listener, and the flags that reach the guarded one."""
    folder, address = tmp_path_factory.mktemp("guarded"), f"127.0.0.1:{free_port()}"
    key, certificate, both = (folder / f"{name}.pem" for name in ("key", "certificate", "both"))
    request = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=shop", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    listener, logins = "listener.name.sasl_ssl", " ".join(f'user_{login}="{PASSWORD}"' for login in RIGHTS)
    properties = {
        "listeners": f"SASL_SSL://{address}",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        f"{listener}.plain.sasl.jaas.config": f"{MODULES}.plain.PlainLoginModule required {logins};",
        f"{listener}.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
        f"{listener}.ssl.client.auth": "required",
        **{f"ssl.{store}.type": "PEM" for store in ("keystore", "truststore")},
        "ssl.keystore.location": str(both),
        "ssl.truststore.location": str(certificate),
    }
    topics = {"clicks_topic": "clicks", "items_topic": "items", "users_topic": "users", "recalls_topic": "recalls"}
    topics |= {"fallback_topic": "recalls-fallback", "rejected_topic": "clicks-rejected"}
    with (
        Broker(folder / "kafka", properties=properties) as broker,
        Deployment(broker.address, folder, app_id="shop", **topics) as deployment,
    ):
        with deployment.admin() as admin:
            assert not admin.create_acls(list(set(acls())))["failed"]
            scram = kafka.ScramMechanism.SCRAM_SHA_512
            admin.alter_user_scram_credentials([kafka.UserScramCredentialUpsertion(n, scram, PASSWORD) for n in RIGHTS])
        tls = [f"--ssl-cafile={certificate}", f"--ssl-certfile={certificate}", f"--ssl-keyfile={key}"]
        login = ["--security-protocol=SASL_SSL", "--sasl-mechanism=SCRAM-SHA-512", f"--sasl-password={PASSWORD}"]
        yield deployment, lambda name: ["--app-id=shop", f"--broker={address}", *tls, *login, f"--sasl-username={name}"]


def test_from_files_to_lists_with_only_the_documented_rights(guarded, files):
    deployment, as_user = guarded
    models = ["--models", deployment.models]
    assert "320 items" in succeeds("train", *files, *models, "--epochs=1")
    assert "events to" in succeeds("produce", *files, *as_user("produce"))
    services = [deployment.worker(*as_user("worker")).ready(), deployment.trainer(*as_user("trainer")).ready()]
    deployment.drain()
    wait_for(lambda: deployment.newest("recalls-fallback"))
    lines = succeeds("subscribe", "--user=shopper-1", "--no-follow", *as_user("subscribe")).splitlines()
    assert {json.loads(line)["user_id"] for line in lines} == {"shopper-1"}
    for source in ([], ["--state", deployment.folder / "state"]):
        shown = succeeds("inspect", "shopper-1", *models, *source, *as_user("inspect"))
        assert all(words in shown for words in ("plan=gold", "long-term gate", json.loads(lines[-1])["item_ids"][0]))
    assert "serving" in succeeds("models", "list", *models)
    assert [service.stop() for service in services] == [0, 0]

    services.append(deployment.worker(*as_user("worker"), "--sasl-mechanism=PLAIN").ready())
    deployment.send([click("newcomer", ITEMS[0])])
    wait_for(lambda: "newcomer" in lists_in(deployment))
    assert all(PASSWORD not in service.log and "ERROR" not in service.log for service in services)


@pytest.mark.parametrize(
    ("login", "flags", "cause"),
    [
        ("subscribe", ["--sasl-password=not-this-one"], "login"),
        ("subscribe", ["--sasl-password=not-this-one", "--sasl-mechanism=PLAIN"], "login"),
        ("subscribe", ["--security-protocol=PLAINTEXT"], "security settings"),
        ("produce", [], "ACLs"),
    ],
)
def test_a_refusal_is_one_line_with_the_cause_and_no_secret(guarded, login, flags, cause):
    refused = command("subscribe", *guarded[1](login), *flags, "--broker-wait=2s")
    assert refused.returncode == 1
    assert cause in refused.stderr.splitlines()[-1]
    assert not any(text in refused.stderr for text in ("not-this-one", PASSWORD, "Traceback"))
