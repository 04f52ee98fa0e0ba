# The tests and `doctor --thorough`, on a runner that has hardware virtualization.
name: Real KVM

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  doctor:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Open KVM to this user
        run: sudo setfacl -m "u:$USER:rw" /dev/kvm
      - name: Build
        run: |
          rustup update stable
          cargo build --release --locked
      # Its status is 0 only if KVM was tested and everything replayed.
      - name: Record and replay every workload
        run: target/release/reprise doctor --thorough
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reprise-doctor
          path: reprise-doctor.json

  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The tests install Debian's packages, and make namespaces. Privilege also brings /dev/kvm.
    container:
      image: rust:bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: cargo xtask test
