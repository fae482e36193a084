# Each target installs the programs that it needs. See CONTRIBUTING.md.
.PHONY: test test-local test-upgrade test-cluster lint generate check-generated check-release chaos bench
.NOTPARALLEL:

## Every test. KIND_CLUSTER=NAME runs the cluster tests on that kind cluster.
test: test-local test-upgrade test-cluster

test-local:
	scripts/test local

## This checkout beside release 0.1. Under `make test`, the part on a cluster is left to test-cluster.
UPGRADE_ON_CLUSTER = scripts/test cluster cluster::upgrade
test: UPGRADE_ON_CLUSTER =
test-upgrade:
	scripts/test upgrade
	$(UPGRADE_ON_CLUSTER)

## ONLY=cluster::rollout picks some.
test-cluster:
	scripts/test cluster $(ONLY)

lint:
	scripts/lint

## The CRDs, the chart's copy of them, and the plain manifests in deploy/.
generate:
	scripts/generate

check-generated:
	scripts/generate --check

## Installs the package, and uses it outside the checkout.
check-release:
	scripts/check-release

## The fault suite. SEED repeats a schedule.
RUNS ?= 100000
FAULTS ?= 200
chaos:
	CHAOS_RUNS=$(RUNS) CHAOS_FAULTS=$(FAULTS) CHAOS_SEED=$(SEED) scripts/test cluster cluster::chaos --nocapture

## The benchmarks of docs/performance.md. ONLY picks from: peers children wide memory history steady.
bench:
	scripts/bench $(ONLY)
