"""What a host asks of JAX's distributed runtime, which is replaced here so that nothing listens."""

import os
import sys

import jax
import pytest
from jax.errors import JaxRuntimeError

from dialogue_jax import InputError, hosts
from dialogue_jax.cli.main import LOST_ANOTHER
from dialogue_jax.hardware import backend


def fail_to_join(monkeypatch, error):
    def initialize(*_, **__):
        raise error

    monkeypatch.setattr(jax.distributed, "initialize", initialize)


@pytest.mark.parametrize(
    ("coordinator", "bound"),
    [("node0:1234", None), ("192.0.2.1:1234", None), (None, None)]
    + [(address, address) for address in ("127.0.0.1:1234", "localhost:1234", "[::1]:1234")],
)
def test_only_a_coordinator_on_loopback_is_bound_to_its_name(coordinator, bound, monkeypatch):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: asked.update(given))
    hosts.join(coordinator, 2, 0)
    assert asked["coordinator_bind_address"] == bound  # for None, JAX binds every address


def test_under_kubernetes_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "unused")
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    fail_to_join(monkeypatch, ValueError("coordinator_address should be defined."))
    with pytest.raises(InputError, match="install the k8s extra"):
        hosts.join(None, None, None)


def test_a_refusal_by_kubernetes_is_passed_on(monkeypatch):
    fail_to_join(monkeypatch, RuntimeError("Kubernetes API Error: 403 - Forbidden"))
    with pytest.raises(InputError, match="403 - Forbidden"):
        hosts.join(None, None, None)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    ("code", "status"), [("UNAVAILABLE", LOST_ANOTHER), ("RESOURCE_EXHAUSTED", 1)]
)
def test_only_a_failure_that_a_restart_may_cure_asks_for_one(
    code, status, is_wrapped, monkeypatch, cli
):
    cause, wrapper = JaxRuntimeError(f"{code}: details"), InputError("cannot write a checkpoint")
    wrapper.__cause__ = cause
    fail_to_join(monkeypatch, wrapper if is_wrapped else cause)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit) as left:
        cli("train", "--workdir=run", "--distributed")
    assert left.value.code == status


@pytest.mark.parametrize(
    ("platform", "is_joined", "is_cached"),
    [("gpu", True, False), ("gpu", False, True), ("tpu", True, True)],
)
def test_gpu_hosts_keep_no_compilation_caches_of_their_own(
    platform, is_joined, is_cached, monkeypatch
):
    settings = {}
    monkeypatch.setattr(type(jax.config), "jax_compilation_cache_dir", None)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: is_joined)
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    backend.set_up.__wrapped__()
    assert ("jax_compilation_cache_dir" in settings) == is_cached
