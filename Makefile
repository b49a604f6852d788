# Each candidate is run, because a pyenv shim can exist and fail. Python 3.14 comes first: it has ONNX Runtime.
PYTHON ?= $(or $(shell for version in 3.14 3.15; do for name in python$$version python3 python; do \
	$$name -V 2>/dev/null | grep -q "^Python $$version\." && echo $$name && exit; done; done), \
	$(error Python 3.14 or 3.15 is required; install one, or pass PYTHON=/path/to/python))
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS := 1

# The directory that holds UCSDped1 and UCSDped2.
UCSD ?= data/UCSD_Anomaly_Dataset.v1p2
# The directory that holds field/ and weather.py.
VAD_DATA ?= ../shared/data
PEER := .benchmark/peer/bin/python
DVR_SCAN := .benchmark/dvr-scan/bin/dvr-scan

.PHONY: install pipeline demo test lint fuzz kills benchmark results field updates speed

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# After a change to a stage's or a detector's declaration.
pipeline: install
	.venv/bin/python -m vad.pipeline

demo: install
	.venv/bin/dvc repro
	.venv/bin/vad compare
	@echo "Open artifacts/reports/synthetic/report.html"

test: install
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist worksteal

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# The parsers, on many more random examples than `make test` gives them.
fuzz: install
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --hypothesis-profile fuzz tests/test_fuzzing.py

kills: install
	OMP_NUM_THREADS=1 .venv/bin/python -m benchmarks.kills

data/UCSD_Anomaly_Dataset.v1p2: | install
	.venv/bin/vad download ucsd data

$(PEER):
	$(PYTHON) -m venv --clear .benchmark/peer
	$(PEER) -m pip install --quiet anomalib==2.9.0

# It limits OpenCV to a release whose own pin of NumPy would otherwise be built from source.
$(DVR_SCAN):
	$(PYTHON) -m venv --clear .benchmark/dvr-scan
	.benchmark/dvr-scan/bin/python -m pip install --quiet --only-binary :all: dvr-scan-headless==1.8.2

# Every detector on both UCSD scenes, three seeds; fails if a metric is worse than the committed one.
benchmark: install | $(UCSD)
	.venv/bin/python -m benchmarks.accuracy --ucsd "$(UCSD)"

# Every table of docs/results.md and the method pages.
results: install $(PEER) | $(UCSD)
	OMP_NUM_THREADS=1 .venv/bin/python -m benchmarks.signal_path --ucsd "$(UCSD)"
	OMP_NUM_THREADS=1 .venv/bin/python -m benchmarks.ablations --ucsd "$(UCSD)"
	.venv/bin/python -m benchmarks.accuracy --ucsd "$(UCSD)" --variant '*/*' --peer $(PEER)

# Incidents and false events on real cameras and in painted weather, three seeds.
field: install | $(UCSD)
	.venv/bin/python -m benchmarks.field --ucsd "$(UCSD)" --data "$(VAD_DATA)"
	.venv/bin/python -m benchmarks.field --ucsd "$(UCSD)" --data "$(VAD_DATA)" --detector pace_dino

# What `vad update` makes of the false events on the same video.
updates: install | $(UCSD)
	.venv/bin/python -m benchmarks.updates --ucsd "$(UCSD)" --data "$(VAD_DATA)"
	.venv/bin/python -m benchmarks.updates --ucsd "$(UCSD)" --data "$(VAD_DATA)" --detector pace_dino --rate 240 \
		--scene court --scene highway --scene platform --scene plaza --scene weather

# It also needs ffmpeg, GNU time and taskset.
speed: install $(DVR_SCAN) | $(UCSD)
	.venv/bin/python -m benchmarks.speed --ucsd "$(UCSD)" --dvr-scan $(DVR_SCAN)
