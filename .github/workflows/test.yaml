name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        targets: [lint check-generated, test-local, test-upgrade, test-cluster]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade tests build release 0.1 from the history.
          fetch-depth: 0
      - uses: dtolnay/rust-toolchain@1.95
        with:
          components: clippy, rustfmt
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.targets }}
      - uses: mamba-org/setup-micromamba@v2
      - if: matrix.targets == 'test-cluster'
        uses: helm/kind-action@v1
        with:
          cluster_name: hostpool
      # test-cluster has the upgrade on a cluster too.
      - run: make ${{ matrix.targets }} KIND_CLUSTER=hostpool UPGRADE_ON_CLUSTER=
