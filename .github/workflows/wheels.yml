name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: python -m pip install "cibuildwheel>=4.4" abi3audit
      - run: python -m cibuildwheel --output-dir wheelhouse
      - run: abi3audit --strict wheelhouse/*-abi3-*.whl
        shell: bash
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
