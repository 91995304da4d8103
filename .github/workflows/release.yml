# Builds the packages for each system. A tag such as v1.2.3 also publishes them, on GitHub and on PyPI.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/package
      - name: Install the wheel, and read a state with it
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          python3 benches/big_state.py 1000 >"$RUNNER_TEMP/terraform.tfstate"
          cd "$RUNNER_TEMP"
          test "$(venv/bin/tfleet hosts | wc -l)" -eq 1000
          test "$GITHUB_REF_TYPE" != tag || test "$(venv/bin/tfleet --version)" = "tfleet ${GITHUB_REF_NAME#v}"
      - name: Run it on RHEL 8's glibc
        if: runner.os == 'Linux'
        run: docker run --rm -v "$RUNNER_TEMP:/project" -w /project almalinux:8 venv/bin/tfleet hosts web0.fleet.example
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      # PyPI trusts this workflow by its identity, so there is no token to store.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Make the release on GitHub
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/* SHA256SUMS
          mkdir wheels && cp dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
