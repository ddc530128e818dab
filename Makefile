PYTHON ?= python3
BENCH_PYTHON ?= python3.12
METADATA = setup.py requirements.txt
FLOOR_TESTS = io image datasets cli inference/test_modality.py test_saved_models.py

.PHONY: demo test docs floors bench

demo: .venv/.base
	.venv/bin/featurelung demo --out demo --overwrite

test: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	OMP_NUM_THREADS=1 .venv/bin/pytest -q -n 2 --dist worksteal --durations 10

docs: .venv/.docs
	.venv/bin/python docs/build.py build/site

# The oldest version of every dependency that requirements.txt allows, and no PyTorch.
floors: .venv-floors/.base
	.venv-floors/bin/featurelung train --help > /dev/null
	OMP_NUM_THREADS=1 .venv-floors/bin/pytest -q $(FLOOR_TESTS:%=tests/%)

bench: .venv-bench/.peers
	.venv-bench/bin/python benchmarks/speed.py

.venv/.base: $(METADATA)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv/.docs: $(METADATA)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[docs]"
	touch $@

.venv/.dev: $(METADATA)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[torch,hpelm,docs,dev]"
	touch $@

.venv-floors/.base: $(METADATA)
	$(PYTHON) -m venv --clear .venv-floors
	sed -E 's/>=([^,]*).*/==\1/' requirements.txt > .venv-floors/floors.txt
	.venv-floors/bin/pip install -q -c .venv-floors/floors.txt -e . pytest
	touch $@

.venv-bench/.peers: $(METADATA) benchmarks/requirements.txt
	$(BENCH_PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e ".[torch]" -r benchmarks/requirements.txt
	touch $@
