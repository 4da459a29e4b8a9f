# Runs .ci/run, which installs all that it needs except micromamba and the CUDA toolkit.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    # The tests of AMD's compiler need Debian's backports, and the lint is written for its clang 14.
    container:
      image: debian:12
      # The sanitizers turn off address randomization, and LeakSanitizer traces its own process.
      options: --init --cap-add SYS_PTRACE --security-opt seccomp=unconfined
    timeout-minutes: 180
    env:
      CUDA_HOME: /opt/cuda/targets/x86_64-linux
      CUDAToolkit_ROOT: /opt/cuda/targets/x86_64-linux
    steps:
      - name: Install the basic tools
        run: |
          apt-get update
          apt-get install -y --no-install-recommends build-essential ca-certificates curl git unzip zip
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      # The runner has no GPU, so the tests run the cuda device on the simulator.
      - name: Install NVRTC, ptxas and the CUDA headers
        run: |
          micromamba create -y -p /opt/cuda -c conda-forge cuda-version=13.0 cuda-nvrtc-dev cuda-cudart-dev \
            cuda-crt-dev_linux-64 cuda-nvcc-tools cuda-nvdisasm
          echo /opt/cuda/bin >>"$GITHUB_PATH"
      - run: .ci/run
