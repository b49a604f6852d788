# Fails a pull request that worsens a gated metric.
#
# Set the repository variable VAD_SOURCE to where pip finds vad-pipeline: a git URL or a wheel.
# The scenes' video must be at the paths in params.yaml: use a self-hosted runner, or fetch it in a step below.
name: vad check
on: pull_request
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
      VAD_SOURCE: ${{ vars.VAD_SOURCE }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - run: pip install "${VAD_SOURCE:?set the repository variable VAD_SOURCE}"
      - run: vad init .
      # Without --force, committed metrics could pass without being recomputed.
      - run: dvc repro --force aggregate
      - run: vad check --base "$BASE" --output "$GITHUB_STEP_SUMMARY"
