name: ci
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    container: python:3.14-bookworm  # .ci/run installs Debian's Chromium and GStreamer
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5  # for the unconstrained install; `make` still prefers 3.14
        with:
          python-version: "3.15"
      - run: git config --global --add safe.directory "$PWD" && bash .ci/run
      # .ci/run compares with this commit's own metrics; a pull request must also hold the base's.
      - if: github.event_name == 'pull_request'
        run: .venv/bin/vad check --base "${{ github.event.pull_request.base.sha }}"
