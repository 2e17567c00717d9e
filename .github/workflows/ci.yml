name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    # The scripts install Debian's packages. The tests make namespaces and mounts, and trace processes.
    container:
      image: rust:1-bookworm
      options: --privileged --init --shm-size 4g
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: .ci/run
