name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The runners have no GPU: they compile the CUDA code and test on the CPU.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    name: Binding ${{ matrix.binding }}
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        binding: [nanobind, pybind]
    env:
      TWINLLM_CUDA_ARCHITECTURES: 80 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends curl git python3-dev python3-venv
      - uses: actions/checkout@v5
      - run: make test-${{ matrix.binding }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.binding }}
          path: build/reports/${{ matrix.binding }}.xml

  parity:
    name: Binding parity
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: report-*
          path: build/reports
          merge-multiple: true
      - run: make same-tests parity test-install

  lint:
    name: Lint
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: make lint
