PYTHON ?= python3
BENCH_PYTHON ?= python3.12
METADATA = setup.py requirements.txt

.PHONY: demo test bench

demo: .venv/.base
	.venv/bin/featurelung demo --out demo --overwrite

test: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	OMP_NUM_THREADS=1 .venv/bin/pytest -q -n 2 --dist worksteal --durations 10

bench: .venv-bench/.peers
	.venv-bench/bin/python benchmarks/speed.py

.venv/.base: $(METADATA)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv/.dev: $(METADATA)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[torch,hpelm,dev]"
	touch $@

.venv-bench/.peers: $(METADATA) benchmarks/requirements.txt
	$(BENCH_PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e ".[torch]" -r benchmarks/requirements.txt
	touch $@
